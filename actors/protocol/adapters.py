"""The values of pandas, NumPy, polars, pyarrow and database drivers as Python's own, with nothing lost.

None of those libraries is imported: a class is recognised by its package and its name. Their own
`to_dict` and `tolist` are not enough, since those drop rows, names and nanoseconds without a word.
What no Python type can hold, such as a nanosecond or a month, becomes text.
"""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from elenco.actors.protocol.tables import Frame, Row, Series, Table, indexed_table, nan_as_none, series_table

Adapter = Callable[[Any], Any]

#: Each cell takes a byte or more, so a larger array cannot fit in a value. Converting it could fill memory.
MAX_CELLS = 16 * 2**20
_EPOCH = datetime(1970, 1, 1)
_STRUCT_FORMATS = {"Float16": "e", "halffloat": "e", "Float32": "f", "float": "f"}  # polars' and Arrow's


@lru_cache(1024)
def adapter_for(cls: type) -> Adapter | None:
    for base in cls.__mro__:
        if adapter := _ADAPTERS.get((str(base.__module__).partition(".")[0], base.__name__)):
            return adapter
    if issubclass(cls, Sequence) and not issubclass(cls, Row | Mapping):
        if hasattr(cls, "_fields"):  # SQLAlchemy's rows
            return lambda row: Row.of(list(row._fields), row)
        if hasattr(cls, "keys"):  # those of sqlite3 and psycopg2
            return lambda row: Row.of(list(row.keys()), row)
    return None


def from_mapping(mapping: Mapping[Any, Any]) -> dict[Any, Any] | Row:
    """A key can repeat, in the row of a join or in HTTP headers."""
    plain = dict(mapping)
    if len(plain) == len(mapping):
        return plain
    # SQLAlchemy's `items` gives one value for every use of a name, and its `values` gives each.
    return Row.of([key for key, _ in mapping.items()], mapping.values())


def duration_text(nanoseconds: int) -> str:
    """ISO 8601 with no unit above the day, because months and years differ in length."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = "".join(f"{count}{unit}" for count, unit in ((hours, "H"), (minutes, "M")) if count)
    if seconds or fraction or not (days or clock):
        clock += f"{seconds}.{fraction:09}".rstrip("0").rstrip(".") + "S"
    return f"{'-' if nanoseconds < 0 else ''}P{f'{days}D' if days else ''}{f'T{clock}' if clock else ''}"


def _adapt(value: Any) -> Any:
    adapter = adapter_for(value.__class__)
    return adapter(value) if adapter and not hasattr(value, "_asdict") else value


def _require_small(*shape: int) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise ValueError(f"it holds a table or an array of {math.prod(shape):,} cells")


def _duration(nanoseconds: int) -> timedelta | str:
    return duration_text(nanoseconds) if nanoseconds % 1000 else timedelta(microseconds=nanoseconds // 1000)


def _with_nanoseconds(coarse: Any, nanoseconds: int) -> Any:
    """A datetime or a time, given what its library made of it and its count of nanoseconds."""
    microseconds, rest = divmod(nanoseconds, 1000)
    if not rest:
        return coarse
    moment = _EPOCH + timedelta(microseconds=microseconds)
    if coarse.tzinfo:
        moment = moment.replace(tzinfo=UTC).astimezone(coarse.tzinfo)
    text = (moment if isinstance(coarse, datetime) else moment.time()).isoformat(timespec="microseconds")
    end = text.index(".") + len(".000000")
    return f"{text[:end]}{rest:03}{text[end:]}"


def _shortest(number: float, struct_format: str) -> float:
    """A narrow float with the digits that it was written with: 19.99, and not 19.989999771118164."""
    bits = struct.pack(struct_format, number)
    for digits in range(1, 10):
        with suppress(OverflowError):  # rounded up, past the largest of its type
            if struct.pack(struct_format, short := float(f"{number:.{digits}g}")) == bits:
                return short
    return number


def _transposed(columns: Iterable[list[Any]]) -> Iterable[tuple[Any, ...]]:
    return zip(*columns, strict=True)


def _numpy_array(array: Any) -> Any:
    _require_small(*array.shape)
    kind = array.dtype
    if kind.names and array.ndim == 1:
        return Table.of(kind.names, _transposed(_numpy_array(array[name]) for name in kind.names))
    if not (kind.names or kind.char in "efgFGmM"):  # narrow and wide floats, durations and dates
        return array.tolist()
    cells = list(map(_adapt, array.flat))
    for axis in reversed(range(array.ndim)):
        width, count = array.shape[axis], math.prod(array.shape[:axis])
        cells = [cells[number * width : (number + 1) * width] for number in range(count)]
    return cells[0]


def _numpy_record(record: Any) -> Any:
    names = record.dtype.names
    return Row.of(list(names), (_adapt(record[name]) for name in names)) if names else record.item()


def _numpy_wide_number(number: Any) -> Any:
    narrow = complex(number) if number.dtype.kind == "c" else float(number)
    return narrow if narrow == number else str(number)


def _numpy_datetime(moment: Any) -> Any:
    if (text := str(moment)) == "NaT":
        return None
    if moment.dtype.name.endswith(("[Y]", "[M]")):  # as a date, it would claim to be the first day
        return text
    if isinstance(item := moment.item(), int) and (coarse := moment.astype("datetime64[us]")) == moment:
        item = coarse.item()
    return text if isinstance(item, int) else item


def _numpy_timedelta(span: Any) -> Any:
    if not isinstance(item := span.item(), int):
        return item
    return _duration(item) if span.dtype.name == "timedelta64[ns]" else str(span)


def _pandas_timestamp(moment: Any) -> datetime | str:
    # Through text, for a fixed offset: within one zone, the two 02:30 of an autumn night compare equal.
    text: str = moment.isoformat()
    return text if moment.nanosecond or not 1 <= moment.year <= 9999 else datetime.fromisoformat(text)


def _pandas_timedelta(span: Any) -> timedelta | str:
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    return _duration(microseconds * 1000 + span.nanoseconds)


def _pandas_cells(column: Any) -> list[Any]:
    """The values of a Series, of an array, or of an index with one level."""
    _require_small(len(column))
    array, kind = getattr(column, "array", column), column.dtype
    if kind.name == "category":
        categories = _pandas_cells(kind.categories)
        return [categories[code] if code >= 0 else math.nan for code in array.codes.tolist()]
    if hasattr(kind, "pyarrow_dtype"):
        return _arrow_cells(array.__arrow_array__())
    if kind.name in ("bool", "int64", "float64"):  # most columns, and `tolist` is all that they need
        return list(column.tolist())
    widens = kind.kind in "fc" and not kind.name.endswith(("loat64", "128"))  # as `tolist` would
    return list(map(_adapt, array if widens else column.tolist()))


def _pandas_labels(index: Any) -> list[Any]:
    """A missing label is None, since NaN equals nothing and could not be looked up."""
    levels = [
        list(map(nan_as_none, _pandas_cells(index.get_level_values(level)))) for level in range(index.nlevels)
    ]
    return levels[0] if len(levels) == 1 else list(_transposed(levels))


def _pandas_index(index: Any) -> list[Any]:
    return _pandas_labels(index) if index.nlevels > 1 else _pandas_cells(index)


def _pandas_series(series: Any) -> Series | Table:
    cells, levels, labels = _pandas_cells(series), list(series.index.names), _pandas_labels(series.index)
    if _can_be_keys(labels):
        return Series(zip(labels, cells, strict=True), levels, series.name)
    return series_table(levels, labels, series.name, cells)


def _pandas_frame(frame: Any) -> Frame | Table:
    _require_small(*frame.shape)
    levels, labels, columns = (
        list(frame.index.names),
        _pandas_labels(frame.index),
        _pandas_labels(frame.columns),
    )
    column_levels = list(frame.columns.names) if any(name is not None for name in frame.columns.names) else []
    cells = [_pandas_cells(column) for _, column in frame.items()]
    if _can_be_keys(labels) and _can_be_keys(columns) and (columns or not labels):
        by_label = (dict(zip(labels, each, strict=True)) for each in cells)
        return Frame(zip(columns, by_label, strict=True), levels, column_levels)
    return indexed_table(levels, labels, columns, cells, column_levels)


def _can_be_keys(labels: list[Any]) -> bool:
    try:
        return len(set(labels)) == len(labels)
    except TypeError:
        return False


def _polars_cells(series: Any) -> list[Any]:
    _require_small(len(series))
    kind = type(series.dtype).__name__
    if kind in ("List", "Array"):
        return [None if inner is None else _polars_cells(inner) for inner in series]
    cells: list[Any] = series.to_list()
    if kind == "Struct":
        fields = {field.name: _polars_cells(field) for field in series.struct.unnest().get_columns()}
        return [cell and {name: fields[name][row] for name in fields} for row, cell in enumerate(cells)]
    if kind in _STRUCT_FORMATS:
        return [None if cell is None else _shortest(cell, _STRUCT_FORMATS[kind]) for cell in cells]
    if kind == "Time" or getattr(series.dtype, "time_unit", None) == "ns":
        counts = series.to_physical().to_list()
        if kind == "Duration":
            return [None if count is None else _duration(count) for count in counts]
        return [cell and _with_nanoseconds(cell, count) for cell, count in zip(cells, counts, strict=True)]
    return cells


def _polars_frame(frame: Any) -> Table:
    _require_small(*frame.shape)
    return Table.of(frame.columns, _transposed(map(_polars_cells, frame.get_columns())))


def _arrow_is_exact(kind: Any) -> bool:
    """Whether `as_py` is true to it. A type's text includes that of each type within it."""
    return not any(word in str(kind) for word in ("float", "time64[ns]"))


def _arrow_cells(array: Any) -> list[Any]:
    _require_small(len(array))
    return list(map(_adapt, array.to_pylist() if _arrow_is_exact(array.type) else array))


def _arrow_scalar(scalar: Any) -> Any:
    if not scalar.is_valid or _arrow_is_exact(scalar.type):
        return _adapt(scalar.as_py())
    if (kind := str(scalar.type)) in _STRUCT_FORMATS:
        return _shortest(float(scalar.as_py()), _STRUCT_FORMATS[kind])
    if kind == "time64[ns]":
        return _with_nanoseconds((_EPOCH + timedelta(microseconds=scalar.value // 1000)).time(), scalar.value)
    if kind.startswith("struct"):
        names = [field.name for field in scalar.type]
        cells = [_arrow_scalar(scalar[number]) for number in range(len(names))]
        return dict(zip(names, cells, strict=True)) if _can_be_keys(names) else Row.of(names, cells)
    if kind.startswith("map"):
        return [tuple(entry.values()) for entry in _arrow_cells(scalar.values)]
    return _arrow_cells(scalar.values) if hasattr(scalar, "values") else _arrow_scalar(scalar.value)


def _arrow_table(table: Any) -> Table:
    _require_small(table.num_rows, table.num_columns)
    return Table.of(table.schema.names, _transposed(map(_arrow_cells, table.columns)))


_ADAPTERS: dict[tuple[str, str], Adapter] = {
    ("numpy", "ndarray"): _numpy_array,
    ("numpy", "MaskedConstant"): lambda _: None,
    ("numpy", "void"): _numpy_record,
    ("numpy", "mvoid"): _numpy_record,
    ("numpy", "datetime64"): _numpy_datetime,
    ("numpy", "timedelta64"): _numpy_timedelta,
    ("numpy", "float16"): lambda number: float(str(number)),
    ("numpy", "float32"): lambda number: float(str(number)),
    ("numpy", "complex64"): lambda number: complex(str(number)),
    ("numpy", "longdouble"): _numpy_wide_number,
    ("numpy", "clongdouble"): _numpy_wide_number,
    ("numpy", "generic"): lambda scalar: scalar.item(),
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("pandas", "Index"): _pandas_index,
    ("pandas", "ExtensionArray"): _pandas_cells,
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("pandas", "Timestamp"): _pandas_timestamp,
    ("pandas", "Timedelta"): _pandas_timedelta,
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("polars", "DataFrame"): _polars_frame,
    ("polars", "Series"): _polars_cells,
    ("pyarrow", "Table"): _arrow_table,
    ("pyarrow", "RecordBatch"): _arrow_table,
    ("pyarrow", "Array"): _arrow_cells,
    ("pyarrow", "ChunkedArray"): _arrow_cells,
    ("pyarrow", "Scalar"): _arrow_scalar,
}
