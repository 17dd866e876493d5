"""Writes a report's two files."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from elenco.actors.errors import DefinitionError
from elenco.cluster.loadtest.report.figures import Report
from elenco.cluster.loadtest.report.page import render


@dataclass(frozen=True)
class Files:
    json: Path
    html: Path

    def check(self, inputs: Path | None) -> None:
        """Find out now, and not after an hour of load. An earlier report is left as it is."""
        taken = {inputs.resolve(): "--inputs"} if inputs else {}
        for option, file in (("--json", self.json), ("--html", self.html)):
            try:
                existed = file.exists()
                file.open("ab").close()
            except OSError as error:
                fact = (
                    f"cannot write {file}: {error.strerror}. Name a file in a folder that you may write to."
                )
                raise DefinitionError(fact, place=option) from None
            if not existed:
                file.resolve().unlink()
            if (other := taken.setdefault(file.resolve(), option)) != option and not file.is_char_device():
                raise DefinitionError(f"{file} is also {other}. Name another file.", place=option)

    def write(self, report: Report) -> None:
        self.json.write_bytes(msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n")
        self.html.write_text(render(report), encoding="utf-8")
