"""A job: an input file and an output file, checked against each other before anything runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from elenco.actors.client.result import Result
from elenco.actors.errors import DefinitionError
from elenco.cluster.batch import lines
from elenco.cluster.batch.lines import RunId
from elenco.cluster.batch.output import Output, check_name
from elenco.cluster.batch.reading import files
from elenco.cluster.batch.worksheet import Task, Worksheet, worksheet

_LISTED = 10


@dataclass
class Job:
    actor: str
    sheet: Worksheet
    output: Output
    #: How many rows this try has to run.
    pending: int
    #: A run that an earlier try recorded, and so one that the job's store should have.
    witness: RunId | None

    def run_id(self, task: Task) -> RunId:
        return RunId(self.output.job, task.digest, task.copy, task.attempt)

    def record(self, task: Task, result: Result) -> None:
        offset = self.output.append(lines.encode(task.row, result, self.actor))
        self.sheet.record(self.run_id(task), result.status, task.row.line, offset)

    def tidy(self) -> None:
        """Leave one line for each row, in the input's order."""
        self.output.sync()
        if not self.sheet.is_tidy():
            self.output.rewrite(self.sheet.layout())


@contextmanager
def open_job(
    inputs: Path, output: Path, actor: str, *, field: str | None = "input", retry_failed: bool = False
) -> Iterator[Job]:
    """`field` names each row's input, and None stands for the whole row."""
    check_name(output, inputs)
    with worksheet() as sheet:
        for row in files.read(inputs, field):
            sheet.add(row)
        _require_rows(sheet, inputs)
        with Output(output, actor) as opened:
            witness = None
            for number, offset, witness, line in opened.scan():
                sheet.record(witness, line.status, line.line, offset, number)
            _refuse_strays(sheet, inputs, output)
            opened.begin()
            yield Job(actor, sheet, opened, sheet.plan(retry_failed=retry_failed), witness)


def _require_rows(sheet: Worksheet, inputs: Path) -> None:
    if sheet.rows():
        return
    if bad := next(sheet.bad_rows(), None):
        raise DefinitionError(f"{bad.problem} No row can be run.", place=f"{inputs}, line {bad.line}")
    raise DefinitionError("it has no rows. Add one for each run.", place=str(inputs))


def _refuse_strays(sheet: Worksheet, inputs: Path, output: Path) -> None:
    strays = sheet.strays()
    if listed := ", ".join(map(str, islice(strays, _LISTED))):
        more = f" and {count:,} more" if (count := sum(1 for _ in strays)) else ""
        bad = next(sheet.bad_rows(), None)
        cause = f" Line {bad.line} of the input may be the cause: {bad.problem}" if bad else ""
        raise DefinitionError(
            f"what stands here answers no row of {inputs}, so the file is left as it is. If it belongs to "
            "another input or --input-field, give -o another name. If you changed or removed those rows, "
            "delete these lines." + cause,
            place=f"{output}, line{'s' * (',' in listed)} {listed}{more}",
        )
