"""A line of the output, and the run id that ties it to its job and its row."""

import json
import re
from typing import Any, NamedTuple, Self

import msgspec

from elenco.actors.client.result import Result
from elenco.actors.protocol.runs import Status
from elenco.cluster.serving.batch.reading.rows import Row
from elenco.cluster.serving.schemas import plain, run_view

#: How every line begins.
OPENING = b'{"line": '
#: In place of an app's fingerprint, for a run that another version of the app may have begun.
MIXED = "mixed"
# JSON allows these bare, but terminals obey some, and some readers end a line at others.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


class RunId(NamedTuple):
    """The parts of a batch run's id. `digest` is the hash of its row."""

    job: str
    digest: str
    copy: int  # tells identical rows apart
    attempt: int

    def __str__(self) -> str:
        return f"batch-{self.job}-{self.digest}-{self.copy}-{self.attempt}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None if the id is not that of a batch run."""
        parts = re.fullmatch(r"batch-(\w{12})-(\w{24})-(\d{1,12})-(\d{1,12})", text, re.ASCII)
        return cls(parts[1], parts[2], int(parts[3]), int(parts[4])) if parts else None


class Line(msgspec.Struct):
    """As much of a line as resuming needs."""

    line: int
    run_id: str
    status: Status
    actor: str
    #: The fingerprint of the app that answered, if that is known.
    app: str | None = None
    usage: dict[str, int | float] = {}


def encode(row: Row, result: Result, actor: str, app: str | None) -> bytes:
    """The output line for a row and its result."""
    view: dict[str, Any] = dict(run_view(result))
    given = {"line": row.line, "id": plain(row.id), "input": plain(row.input)}
    return _dump({**given, "actor": actor, "app": app, "run_id": view.pop("id"), **view})


def decode(data: bytes) -> tuple[RunId, Line] | None:
    """The run and the content of an output line. None if no batch wrote it."""
    try:
        line = msgspec.json.decode(data, type=Line)
    except (ValueError, RecursionError):
        return None
    return (run, line) if (run := RunId.parse(line.run_id)) else None


def renumbered(data: bytes, line: int) -> bytes:
    """An output line with the number of its input row changed."""
    return _dump({**json.loads(data), "line": line})


def _dump(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False)
    return f"{text.translate(_ESCAPES)}\n".encode(errors="backslashreplace")
