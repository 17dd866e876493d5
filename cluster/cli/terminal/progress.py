"""Progress on stderr: animated in a terminal, and a few plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from elenco.cluster.cli.terminal.text import console

_PLAIN_LINES = 4


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Show a spinner meanwhile, or print the label once if stderr is not a terminal."""
    stderr = console(sys.stderr)
    if not stderr.is_interactive:
        stderr.print(f"{label}...")
    with stderr.status(Text(label)) if stderr.is_interactive else nullcontext():
        yield


@contextmanager
def counting(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each of `total` things is done."""
    stderr, done = console(sys.stderr), 0
    columns = TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=stderr, transient=True)
    task = bar.add_task(label, total=total)

    def advance() -> None:
        nonlocal done
        done += 1
        bar.advance(task)
        if not stderr.is_interactive and done * _PLAIN_LINES // total > (done - 1) * _PLAIN_LINES // total:
            stderr.print(f"{label}: {done} of {total} done")

    with bar if stderr.is_interactive else nullcontext():
        yield advance
