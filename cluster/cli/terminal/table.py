"""Columns that are never cut or wrapped, so that an id can be copied and a row is a line for grep."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.text import Text

from elenco.cluster.cli.terminal.text import console, printable


def show_table(
    heads: Sequence[str], rows: Iterable[Sequence[str | Text]], right: Collection[str] = ()
) -> None:
    """`right` names the columns of numbers."""
    lines = [[Text(head, "bold") for head in heads]]
    lines += [[Text(printable(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    stdout = console(sys.stdout)
    for cells in lines:
        for cell, head, width in zip(cells, heads, widths, strict=True):
            cell.align("right" if head in right else "left", width)
        line = Text("  ").join(cells)
        line.rstrip()
        stdout.print(line, soft_wrap=True)
