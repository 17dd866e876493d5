"""Text from users and models is shown as text: never as markup, and never as commands to a terminal."""

import errno
import json
import sys
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console

from elenco.actors.models.chat import as_text
from elenco.cluster.serving.schemas import ErrorView

# Each character is replaced on its own, so a sequence split across deltas is as harmless as a whole one.
# The notation is JSON's, so that JSON stays valid.
_UNPRINTABLE = {
    code: f"\\u{code:04x}"
    for code in (*range(0x20), *range(0x7F, 0xA0), *range(0xD800, 0xE000))
    if chr(code) not in "\n\t"
}


def printable(text: str) -> str:
    """The text with its control characters escaped, apart from newlines and tabs."""
    return text.replace("\r\n", "\n").translate(_UNPRINTABLE)


def one_line(value: Any, limit: int | None = None) -> str:
    """A value as one printable line of at most `limit` characters."""
    line = printable(" ".join(as_text(value).split()))
    return line if limit is None or len(line) <= limit else f"{line[: limit - 1]}…"


def error_text(error: ErrorView) -> str:
    return f"{error['place']}: {error['message']}" if error["place"] else error["message"]


def where_raised(error: ErrorView) -> str:
    """The file and line that raised, in brackets. It is empty if they are not known."""
    location = error.get("location", "").removeprefix(f"{Path.cwd()}/")
    return f" ({location})" if location else ""


def print_json(value: object, file: TextIO | None = None) -> None:
    """One line of ASCII, which suits any terminal and any encoding."""
    print(json.dumps(value), file=file, flush=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """As under `| head`. Typer ends quietly on this error, but rich's exit leaves a traceback."""
        self.quiet = True
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


def console(file: TextIO) -> Console:
    """A console that reads no markup or emoji codes in what it prints."""
    return _Console(file=file, markup=False, emoji=False, highlight=False)


def remark(text: str) -> None:
    """A line on stderr that is no part of a command's answer."""
    console(sys.stderr).print(printable(text), style="dim", soft_wrap=True)


def complain(problem: object, *, label: str = "error") -> None:
    """One line on stderr, however wide."""
    stderr = console(sys.stderr)
    stderr.print(f"{label}: ", style="bold red", end="")
    stderr.print(one_line(str(problem)), soft_wrap=True)
