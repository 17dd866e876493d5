"""The lists and dicts that tables and database rows come back as.

A program uses them as the plain list or dict that they are. They also remember the names that
a plain one has no place for, so that a model can be shown those. Each can be made from its items
alone, as `dataclasses.asdict` does.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self


class Row(list[Any]):
    """The values of one row, by position or by the name of their column."""

    columns: Sequence[Any] = ()

    @classmethod
    def of(cls, columns: Sequence[Any], cells: Iterable[Any]) -> Self:
        row = cls(cells)
        row.columns = columns
        return row

    def keys(self) -> list[Any]:
        return list(self.columns)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if (count := self.columns.count(key)) != 1:
            raise KeyError(f"{count} of the columns {self.keys()} are named {key!r}. Use its position.")
        return super().__getitem__(self.columns.index(key))

    def flatten(self) -> list[Any]:
        return [self.keys(), list(self)]


class Table(list[Any]):
    """A list of rows. `column_levels` says what the columns stand for, as in a pivot table."""

    columns: Sequence[Any] = ()
    column_levels: Sequence[Any] = ()

    @classmethod
    def of(
        cls, columns: Iterable[Any], rows: Iterable[Iterable[Any]], column_levels: Iterable[Any] = ()
    ) -> Self:
        names = list(columns)
        table = cls(Row.of(names, cells) for cells in rows)
        table.columns, table.column_levels = names, list(column_levels)
        return table

    def flatten(self) -> list[Any]:
        """The names are stored once, unless a program has put in something that they do not fit."""
        if have_columns(self, self.columns):
            return [self.columns, self.column_levels, list(map(list, self)), []]
        return [self.columns, self.column_levels, [], list(self)]

    @classmethod
    def rebuild(cls, stored: list[Any]) -> Self:
        columns, column_levels, rows, items = stored
        table = cls.of(columns, rows, column_levels)
        table.extend(items)
        return table


class Series(dict[Any, Any]):
    """A pandas Series as `{label: value}`. With several index levels, a label is a tuple."""

    def __init__(self, cells: Any = (), index_levels: Iterable[Any] = (None,), name: Any = None) -> None:
        super().__init__(cells)
        self.index_levels = list(index_levels)
        self.series_name = name  # as `name`, a template would find it before an entry with that label

    def flatten(self) -> list[Any]:
        return [dict(self), self.index_levels, self.series_name]


class Frame(dict[Any, Any]):
    """A pandas DataFrame as `{column: {label: value}}`."""

    def __init__(
        self, columns: Any = (), index_levels: Iterable[Any] = (None,), column_levels: Iterable[Any] = ()
    ) -> None:
        super().__init__(columns)
        self.index_levels = list(index_levels)
        self.column_levels = list(column_levels)

    def flatten(self) -> list[Any]:
        return [dict(self), self.index_levels, self.column_levels]


def have_columns(rows: Iterable[Any], columns: Sequence[Any]) -> bool:
    return all(isinstance(row, Row) and row.columns == columns and len(row) == len(columns) for row in rows)


def is_row_numbers(index_levels: list[Any], labels: list[Any]) -> bool:
    """Whether an index says nothing that the order of the rows does not."""
    return index_levels == [None] and all(
        type(label) is int and label == number for number, label in enumerate(labels)
    )


def indexed_table(
    index_levels: list[Any],
    labels: list[Any],
    columns: Iterable[Any],
    cells_by_column: Iterable[Iterable[Any]],
    column_levels: Iterable[Any] = (),
) -> Table:
    """A pandas table with its index as the first columns, under the names that `reset_index` gives."""
    names: list[Any]
    index: list[tuple[Any, ...]]
    if is_row_numbers(index_levels, labels):
        names, index = [], [() for _ in labels]
    elif len(index_levels) == 1:
        names = ["index" if name is None else name for name in index_levels]
        index = [(label,) for label in labels]
    else:
        names = [f"level_{number}" if name is None else name for number, name in enumerate(index_levels)]
        index = labels
    rows = ([*label, *map(nan_as_none, cells)] for label, *cells in zip(index, *cells_by_column, strict=True))
    return Table.of([*names, *columns], rows, column_levels)


def series_table(index_levels: list[Any], labels: list[Any], name: Any, cells: Iterable[Any]) -> Table:
    return indexed_table(index_levels, labels, ["value" if name is None else name], [cells])


def nan_as_none(cell: Any) -> Any:
    """In pandas, NaN marks a missing value, even among text."""
    return None if isinstance(cell, float) and cell != cell else cell
