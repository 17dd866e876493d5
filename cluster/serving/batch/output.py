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
from elenco.cluster.serving.batch import lines
from elenco.cluster.serving.batch.lines import Line, RunId

_MAX_LINE_BYTES = 2**27  # an answer of 16 MiB, all escaped, beside its input


def check_name(output: Path, inputs: Path) -> None:
    """Raise `DefinitionError` if `output` is no fit place for a job's results."""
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
    """The output file, locked while it is open. Nothing in it changes before `begin`.

    A hidden marker file beside it holds the job's id and the app's fingerprint until a line does.
    """

    def __init__(self, path: Path, actor: str, app: str) -> None:
        self.name = str(path)
        self.job = ""
        #: Whether the job begins with this command, so that no store has a run of it.
        self.is_new = False
        #: The versions of the app that may have begun runs which have no line yet.
        self.unrecorded_apps: set[str] = set()
        self._actor = actor
        self._app = app
        self._path = path.resolve()
        #: Holds the job's id and the app's fingerprint until a line does.
        self._marker = self._path.with_name(f".{self._path.name}.elenco-job")
        self._draft = self._path.with_name(f".{self._path.name}.elenco-new")
        self._end = 0
        self._next_line_clears_marker = False

    def __enter__(self) -> Self:
        try:
            if not self._path.exists():  # a new job, which must not get the answers of an old one
                self._marker.unlink(missing_ok=True)
            self._file = open(self._path, "a+b", buffering=0, opener=_private)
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
        """What earlier commands wrote: each line's number, offset, run and content."""
        with self._path.open("rb") as file:
            for number, data in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                if found := lines.decode(data):
                    self._admit(number, *found)
                    yield number, self._end, *found
                elif self._is_torn(data):
                    return
                elif data.strip():
                    raise self._refusal(number, "`elenco batch` did not write this", "remove the line")
                self._end += len(data)

    def read_marker(self) -> None:
        """Call this after `scan`. A marker of another actor or job is ignored."""
        with self._writing():
            words = self._marker.read_text("utf-8").split() if self._marker.exists() else []
        if words[1:2] == [self._actor] and self.job in ("", words[0]):
            self.job, self.unrecorded_apps = words[0], set(words[2:])

    def begin(self) -> None:
        """Cut off a torn line, and see that the job has an id that outlasts a kill."""
        with self._writing():
            self._file.truncate(self._end)
            if self._end and os.pread(self._file.fileno(), 1, self._end - 1) != b"\n":
                self._end += self._file.write(b"\n")
            self._draft.unlink(missing_ok=True)
            if not self.job:
                self.job, self.is_new = secrets.token_hex(6), True
                self._mark(set())

    def write_marker(self) -> None:
        """Record the app's version before any row runs, so that a command after a kill knows it."""
        with self._writing():
            self._mark(self.unrecorded_apps | {self._app})
        self._next_line_clears_marker = self.unrecorded_apps <= {self._app}

    def clear_marker(self) -> None:
        """Remove the marker. Call this once every run that was begun has a line."""
        if self._end:
            with self._writing():
                self._marker.unlink(missing_ok=True)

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
            if self._next_line_clears_marker:
                os.fsync(self._file)
                self.clear_marker()
                self._next_line_clears_marker = False
        return offset

    def rewrite(self, kept: Iterable[tuple[int, int | None]]) -> None:
        """Keep the lines at these offsets, in this order. One whose row has moved gets its new number."""
        with self._writing(), self._path.open("rb") as old:

            def line_at(offset: int, moved_to: int | None) -> bytes:
                old.seek(offset)
                return lines.renumbered(old.readline(), moved_to) if moved_to else old.readline()

            try:
                _write(self._draft, (line_at(*each) for each in kept))
                shutil.copymode(self._path, self._draft)
                self._draft.replace(self._path)
            finally:
                self._draft.unlink(missing_ok=True)

    def sync(self) -> None:
        """Flush the file to disk. Raises if it was moved, deleted or replaced meanwhile."""
        if not self._is_in_place():
            raise ElencoError(
                "it was moved, deleted or replaced while the job ran. Put it back, and repeat the command.",
                place=self.name,
            )
        with self._writing():
            os.fsync(self._file)

    def _mark(self, apps: set[str]) -> None:
        _write(self._draft, [" ".join([self.job, self._actor, *sorted(apps)]).encode()])
        self._draft.replace(self._marker)  # a kill must not leave the job without its id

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


def _private(path: str, flags: int) -> int:
    """A new file is its owner's alone, as the store is, since it holds the same inputs and answers."""
    return os.open(path, flags, 0o600)


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with open(path, "wb", opener=_private) as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file)
