"""CSV: a header, and then rows whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from elenco.actors.errors import BadValue, DefinitionError
from elenco.cluster.batch.reading.rows import (
    MAX_CHARACTERS,
    TOO_LONG,
    BadRow,
    Row,
    find,
    require_utf8,
    row_of,
    spelling,
)

_SEPARATORS = ",;\t|"
#: A file of one column has no separator, and so its commas are text.
_NO_SEPARATOR = "\x1f"
_QUOTES = 'a quote is not closed where its cell ends. Close it, and write each quote inside a cell as "".'


def read(lines: Iterator[tuple[int, str]], field: str | None) -> Iterator[Row | BadRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    separator, source = None, _Source(lines)
    for number, line in lines:
        if declared := re.fullmatch(rf'"?sep=([{_SEPARATORS}])"?[\s,;]*', line, re.IGNORECASE):
            separator = declared[1]
        elif line.strip(f'{_SEPARATORS}" \n'):
            source.again.append((number, line))
            separator = separator or _separator(line[:MAX_CHARACTERS], field)
            break
    else:
        return
    records = source.records(separator)
    names = _header(next(records), field)
    for record in records:
        if isinstance(record, BadRow):
            yield record
        elif any(cell.strip() for cell in record[1]):
            yield _row(*record, names, field)


class _Source:
    """Lines on their way to the csv module, which can be given again after a stray quote."""

    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        self.again: deque[tuple[int, str]] = deque()
        self._lines = lines

    def records(self, separator: str) -> Iterator[tuple[int, list[str]] | BadRow]:
        while True:
            taken: list[tuple[int, str]] = []
            try:
                cells = _cells(self._feed(taken), separator, strict=True)
            except csv.Error:
                yield BadRow(taken[0][0], _QUOTES)
                self.again.extendleft(reversed(taken[1:]))
            else:
                if not taken:
                    return
                yield taken[0][0], cells

    def _feed(self, taken: list[tuple[int, str]]) -> Iterator[str]:
        size = 0
        while numbered := self.again.popleft() if self.again else next(self._lines, None):
            taken.append(numbered)
            if (size := size + len(numbered[1])) > MAX_CHARACTERS:  # where the next row starts is unknown
                raise DefinitionError(f"a quote is left open, or {TOO_LONG}", place=f"line {taken[0][0]}")
            yield numbered[1]


def _cells(lines: Iterable[str], separator: str, *, strict: bool = False) -> list[str]:
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), [])


def _separator(header: str, field: str | None) -> str:
    """The one that brings out the input's column, or else the most columns."""

    def fit(separator: str) -> tuple[bool, int]:
        names = [spelling(name) for name in _cells([header], separator)]
        return field is not None and spelling(field) in names, len(names)

    return max(_NO_SEPARATOR + _SEPARATORS, key=fit)


def _header(record: tuple[int, list[str]] | BadRow, field: str | None) -> list[str]:
    if isinstance(record, BadRow):
        raise DefinitionError(record.problem, place=f"line {record.line}")
    number, names = record[0], [name.strip() for name in record[1]]
    while names and not names[-1]:
        names.pop()
    named = [name for name in names if name]
    try:
        require_utf8("".join(names))
        find(named, field)
        if field is None and len(named) < 2:
            raise BadValue("--whole-row needs two columns or more. For one, name it with --input-field.")
        if field is None and (repeated := [name for name, count in Counter(named).items() if count > 1]):
            raise BadValue(f"two columns are named {repeated[0]!r:.80}. Rename one.")
    except BadValue as error:
        fact = f"{error.message} The first row must be the header, with no title above it."
        raise DefinitionError(fact, place=f"line {number}") from None
    return names


def _row(number: int, cells: list[str], names: list[str], field: str | None) -> Row | BadRow:
    try:
        require_utf8("".join(cells))
    except BadValue as error:
        return BadRow(number, error.message)
    if any(cell.strip() for cell in cells[len(names) :]):
        fact = f"it has more cells than the header's {len(names)}. Quote text that holds a separator."
        return BadRow(number, fact)
    cells = [cell.strip() for cell in cells[: len(names)]] + [""] * (len(names) - len(cells))
    if cells == names:
        return BadRow(number, "it repeats the header. Remove it.")
    return row_of(number, {name: cell for name, cell in zip(names, cells, strict=True) if name}, field)
