"""Text from users and models is shown as text: never as markup, and never as commands to a terminal."""

import sys
from typing import Any, TextIO

from rich.console import Console

from elenco.actors.models.chat import as_text

# Each character is replaced on its own, so a sequence split across deltas is as harmless as a whole one.
# The notation is JSON's, so that JSON stays valid.
_UNPRINTABLE = {
    code: f"\\u{code:04x}"
    for code in (*range(0x20), *range(0x7F, 0xA0), *range(0xD800, 0xE000))
    if chr(code) not in "\n\t"
}


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_UNPRINTABLE)


def one_line(value: Any, limit: int | None = None) -> str:
    line = printable(" ".join(as_text(value).split()))
    return line if limit is None or len(line) <= limit else f"{line[: limit - 1]}…"


def console(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False)


def complain(problem: object, *, label: str = "error") -> None:
    """One line on stderr, however wide."""
    stderr = console(sys.stderr)
    stderr.print(f"{label}: ", style="bold red", end="")
    stderr.print(one_line(str(problem)), soft_wrap=True)
