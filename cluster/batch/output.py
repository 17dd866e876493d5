"""The output file. It is the job's only record of progress, so there is nothing to fall out of step with."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from elenco.actors.errors import DefinitionError, ElencoError
from elenco.cluster.batch import lines
from elenco.cluster.batch.lines import Line, RunId

_LONGEST_LINE = 2**27  # an answer of 16 MiB, all escaped, beside its input


def check_name(output: Path, inputs: Path) -> None:
    if output.exists() and inputs.exists() and output.samefile(inputs):
        fact = "it is the input file too"
    elif output.suffix.lower() not in (".jsonl", ".ndjson", ""):
        fact = f"the output is JSON Lines, not {output.suffix}"
    elif output.exists() and not output.is_file():
        fact = "it is not a plain file, which a job needs in order to resume"
    else:
        return
    raise DefinitionError(f"{fact}. Give -o another name, such as results.jsonl.", place=str(output))


class Output:
    """Locked while it is open. Nothing in it changes before `begin`."""

    def __init__(self, path: Path, actor: str) -> None:
        self.name = str(path)
        self.job = ""
        self._actor = actor
        self._path = path.resolve()
        #: Holds the job's id until the first line does.
        self._marker = self._path.with_name(f".{self._path.name}.elenco-job")
        self._draft = self._path.with_name(f".{self._path.name}.elenco-new")
        self._end = 0
        self._marked = False

    def __enter__(self) -> Self:
        try:
            if not self._path.exists():  # a new job, which must not get the answers of an old one
                self._marker.unlink(missing_ok=True)
            self._file = self._path.open("a+b", buffering=0)
        except OSError as error:
            fact = f"{error.strerror}. Give -o a file that you may write, in a folder that exists."
            raise DefinitionError(fact, place=self.name) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._is_in_place():  # or the lock's last holder has just rewritten it
                return self
        except BlockingIOError:
            pass
        self._file.close()
        raise ElencoError("another `elenco batch` is writing it. Wait for that, or stop it.", place=self.name)

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def scan(self) -> Iterator[tuple[int, int, RunId, Line]]:
        """What earlier tries wrote: each line's number, offset, run and content."""
        with self._path.open("rb") as file:
            for number, data in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                if found := lines.decode(data):
                    self._admit(number, *found)
                    yield number, self._end, *found
                elif self._is_torn(data):
                    return
                elif data.strip():
                    raise self._refusal(number, "`elenco batch` did not write this", "remove the line")
                self._end += len(data)

    def begin(self) -> None:
        """Cut off a torn line, and see that the job has an id that outlasts a kill."""
        with self._writing():
            self._file.truncate(self._end)
            if self._end and os.pread(self._file.fileno(), 1, self._end - 1) != b"\n":
                self._end += self._file.write(b"\n")
            self._draft.unlink(missing_ok=True)
            if self.job:
                self._marker.unlink(missing_ok=True)
                return
            job, _, actor = (self._marker.read_text("utf-8") if self._marker.exists() else "").partition(" ")
            self.job, self._marked = job, True
            if actor != self._actor:
                self.job = secrets.token_hex(6)
                _write(self._marker, [f"{self.job} {self._actor}".encode()])

    def append(self, data: bytes) -> int:
        """Returns the line's offset. It is not synced, since a lost line is read from the store again."""
        offset, left = self._end, memoryview(data)
        with self._writing():
            try:
                while left:
                    left = left[self._file.write(left) :]
            except OSError:
                self._file.truncate(offset)  # a shorter line may yet fit, and must not follow half of this
                raise
            self._end += len(data)
            if self._marked:
                os.fsync(self._file)
                self._marker.unlink(missing_ok=True)
                self._marked = False
        return offset

    def rewrite(self, kept: Iterable[tuple[int, int | None]]) -> None:
        """Keep the lines at these offsets, in this order. One whose row has moved gets its new number."""
        with self._writing(), self._path.open("rb") as old:

            def line_at(offset: int, moved_to: int | None) -> bytes:
                old.seek(offset)
                return lines.renumbered(old.readline(), moved_to) if moved_to else old.readline()

            try:
                self._draft.touch(0o600)
                _write(self._draft, (line_at(*each) for each in kept))
                shutil.copymode(self._path, self._draft)
                self._draft.replace(self._path)
            finally:
                self._draft.unlink(missing_ok=True)

    def sync(self) -> None:
        if not self._is_in_place():
            raise ElencoError(
                "it was moved, deleted or replaced while the job ran. Put it back, and repeat the command.",
                place=self.name,
            )
        with self._writing():
            os.fsync(self._file)

    def _admit(self, number: int, run: RunId, line: Line) -> None:
        if line.actor != self._actor:
            raise self._refusal(
                number, f"this answer is from {line.actor!r}, not {self._actor!r}", "delete it"
            )
        if self.job not in ("", run.job):
            raise self._refusal(number, "this is from another job than the lines above", "remove its lines")
        self.job = run.job

    def _is_torn(self, data: bytes) -> bool:
        """Only in a file that is known to be ours. A power cut can leave zeros."""
        start = data.rstrip(b"\0")[: len(lines.OPENING)]
        ours = bool(self.job) or self._marker.exists()
        return ours and not data.endswith(b"\n") and lines.OPENING.startswith(start)

    def _refusal(self, number: int, fact: str, remedy: str) -> DefinitionError:
        other = f", or {remedy}" if self.job else ""
        message = f"{fact}, so the file is left as it is. Give -o another name{other}."
        return DefinitionError(message, place=f"{self.name}, line {number}")

    def _is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        return False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fact = f"{error.strerror}. Mend that, and repeat the command: no finished run is lost."
            raise ElencoError(fact, place=self.name) from None


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file)
