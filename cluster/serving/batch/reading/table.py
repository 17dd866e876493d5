"""CSV: a header, and then rows whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, dropwhile, islice

from elenco.actors.errors import BadValue, DefinitionError
from elenco.cluster.serving.batch.reading.rows import (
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
#: In how many lines the header is looked for.
_HEADER_SEARCH_LINES = 20
_QUOTES = 'a quote is not closed where its cell ends. Close it, and write each quote inside a cell as "".'


def read(lines: Iterator[tuple[int, str]], field: str | None) -> Iterator[Row | BadRow]:
    """The rows of numbered lines. `field` names the input's column, and None stands for them all."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    top = list(
        islice(dropwhile(lambda each: not each[1].strip(f'{_SEPARATORS}" \n'), lines), _HEADER_SEARCH_LINES)
    )
    declared = re.fullmatch(rf'(?i)"?sep=([{_SEPARATORS}])"?[\s,;]*', top[0][1]) if top else None
    if not (top := top[bool(declared) :]):
        return
    separators = declared[1] if declared else _NO_SEPARATOR + _SEPARATORS
    start, separator = _layout([line[:MAX_CHARACTERS] for _, line in top], separators, field)
    records = _Source(chain(top[start:], lines)).records(separator)
    names = _header(next(records), field)
    for record in records:
        if isinstance(record, BadRow):
            yield record
        elif any(cell.strip() for cell in record[1]):
            yield _row(*record, names, field)


class _Source:
    """Lines on their way to the csv module, which can be given again after a stray quote."""

    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        self._again: deque[tuple[int, str]] = deque()
        self._lines = lines

    def records(self, separator: str) -> Iterator[tuple[int, list[str]] | BadRow]:
        while True:
            taken: list[tuple[int, str]] = []
            try:
                cells = _cells(self._feed(taken), separator, strict=True)
            except csv.Error:
                yield BadRow(taken[0][0], _QUOTES)
                self._again.extendleft(reversed(taken[1:]))
            else:
                if not taken:
                    return
                yield taken[0][0], cells

    def _feed(self, taken: list[tuple[int, str]]) -> Iterator[str]:
        size = 0
        while numbered := self._again.popleft() if self._again else next(self._lines, None):
            taken.append(numbered)
            if (size := size + len(numbered[1])) > MAX_CHARACTERS:  # where the next row starts is unknown
                raise DefinitionError(f"a quote is left open, or {TOO_LONG}", place=f"line {taken[0][0]}")
            yield numbered[1]


def _cells(lines: Iterable[str], separator: str, *, strict: bool = False) -> list[str]:
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), [])


def _layout(top: list[str], separators: str, field: str | None) -> tuple[int, str]:
    """The header's index, and the separator that brings out its input column, or else the most columns."""

    def fit(line: str, separator: str) -> tuple[bool, int]:
        names = [spelling(name) for name in _cells([line], separator) if name.strip()]
        return field is not None and spelling(field) in names, len(names)

    def best(line: str) -> str:
        return max(separators, key=partial(fit, line))

    first = next((index for index, line in enumerate(top) if fit(line, best(line))[1]), 0)
    for index, line in enumerate(top):
        has_input, width = fit(line, separator := best(line))
        # A title fills one cell, above a wider header. Anything else might be a header above its rows.
        if has_input and width > 1 and all(fit(above, separator) < (False, 2) for above in top[:index]):
            return index, separator
    return first, best(top[first])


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
        fact = f"{error.message} If this is not the header, remove what stands above that."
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
