"""A value as the JSON that a model reads. The JSON is always valid, and nothing is merged or left out."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from elenco.actors.models.media import File, Media
from elenco.actors.protocol import tables
from elenco.actors.protocol.adapters import adapter_for, duration_text, from_mapping
from elenco.actors.protocol.tables import Frame, Row, Series, Table

_AS_THEY_ARE = frozenset({type(None), bool, int})


def render(value: Any) -> str:
    """A value that is not text, as the text that a model is shown."""
    try:
        if isinstance(value, bytes | bytearray):
            return to_json(value).decode()
        return to_json(json_data(value)).decode()
    except (ValueError, RecursionError):  # bytes that are not text, or a value that holds itself
        return repr(value)


def json_data(value: Any) -> Any:
    """The value in JSON's own types."""
    kind = type(value)
    if kind in _AS_THEY_ARE or (kind is str and value.isascii()) or (kind is float and math.isfinite(value)):
        return value
    if kind is dict and all(type(key) is str and key.isascii() for key in value):
        return {key: json_data(each) for key, each in value.items()}
    if isinstance(value, Enum):
        return json_data(value.value)
    if isinstance(value, str):  # half of a surrogate pair has no UTF-8
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else to_json(value).decode()
    if isinstance(value, dict):
        return _dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _dict(value._asdict())
    if adapter := adapter_for(value.__class__):
        return json_data(adapter(value))
    if isinstance(value, list | tuple | Set):
        return _list(value)
    return _object(value)


def _object(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return repr(bytes(value))
    if isinstance(value, timedelta):  # pydantic would call 365 days a year
        return duration_text(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, datetime) and (value.utcoffset() or timedelta()) % timedelta(minutes=1):
        return value.isoformat()  # pydantic would round the offset
    if isinstance(value, Media) and value.data and not (isinstance(value, File) and value.is_text):
        return repr(value)
    if not isinstance(value, type):
        if hasattr(value, "__pydantic_serializer__"):
            return json_data(_model(value))
        if dataclasses.is_dataclass(value):
            return _dict({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, Mapping):
        return json_data(from_mapping(value))
    return to_jsonable_python(value, fallback=str)


def _model(model: Any) -> Any:
    """A pydantic model decides what it shows, so this starts from its own JSON."""
    dump = model.__pydantic_serializer__.to_python
    exact = dump(model, by_alias=True, warnings=False)
    try:
        return restored(dump(model, mode="json", by_alias=True, warnings=False, fallback=json_data), exact)
    except ValueError:  # bytes that are not text
        return exact


def restored(dumped: Any, exact: Any) -> Any:
    """Put back what pydantic's JSON loses: infinities, and entries whose keys are the same as text."""
    if dumped is None and isinstance(exact, float) and not math.isfinite(exact):
        return exact
    if isinstance(dumped, list) and isinstance(exact, list | tuple) and len(dumped) == len(exact):
        return list(map(restored, dumped, exact))
    if isinstance(dumped, dict) and isinstance(exact, dict):
        if not all(isinstance(key, str) for key in exact):
            same = len(dumped) == len(exact)
            return (
                dict(zip(exact, map(restored, dumped.values(), exact.values()), strict=True))
                if same
                else exact
            )
        return {key: restored(each, exact.get(key)) for key, each in dumped.items()}
    return dumped


def _dict(value: dict[Any, Any]) -> Any:
    """An object, or a list of `[key, value]` where the keys could not be told apart as text."""
    if isinstance(value, Series):
        return _series(value)
    if isinstance(value, Frame) and (table := _frame_as_table(value)) is not None:
        return _list(table)
    keys, cells = list(map(json_data, value)), list(map(json_data, value.values()))
    if not any(isinstance(key, list | dict) for key in keys):
        names = (key if isinstance(key, str) else to_json(key).decode() for key in keys)
        if len(by_name := dict(zip(names, cells, strict=True))) == len(value):
            return by_name
    return [[key, cell] for key, cell in zip(keys, cells, strict=True)]


def _list(value: list[Any] | tuple[Any, ...] | Set[Any]) -> Any:
    if isinstance(value, Row) and len(value) == len(value.columns):
        shown = _table(value.columns, [value])
        return shown[0] if isinstance(shown, list) else shown
    if isinstance(value, Table) and tables.have_columns(value, value.columns):
        return _table(value.columns, value, value.column_levels)
    if isinstance(first := next(iter(value), None), Row) and tables.have_columns(value, first.columns):
        return _table(first.columns, value)
    return list(map(json_data, value))


def _table(columns: Sequence[Any], rows: Iterable[Row], column_levels: Sequence[Any] = ()) -> Any:
    """An object for each row, so that no value is far from its name, wherever that says everything."""
    names, cells = list(map(json_data, columns)), [list(map(json_data, row)) for row in rows]
    are_keys = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    if cells and are_keys and not column_levels:
        return [dict(zip(names, row, strict=True)) for row in cells]
    levels = {"column_levels": json_data(column_levels)} if column_levels else {}
    return {**levels, "columns": names, "rows": cells}


def _series(series: Series) -> Any:
    labels, cells = list(series), list(map(tables.nan_as_none, series.values()))
    if series.index_levels != [None] and _fit(labels, series.index_levels):
        return _list(tables.series_table(series.index_levels, labels, series.series_name, cells))
    numbered = tables.is_row_numbers(series.index_levels, labels)
    body = cells if numbered else dict(zip(labels, cells, strict=True))
    return json_data(body if series.series_name is None else {series.series_name: body})


def _frame_as_table(frame: Frame) -> Table | None:
    """None if a program has changed the dict so that it is no table."""
    columns = list(frame.values())
    if not all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return None
    if not _fit(labels := list(columns[0]) if columns else [], frame.index_levels):
        return None
    cells = [[column[label] for label in labels] for column in columns]
    return tables.indexed_table(frame.index_levels, labels, frame, cells, frame.column_levels)


def _fit(labels: list[Any], levels: list[Any]) -> bool:
    return len(levels) == 1 or all(isinstance(label, tuple) and len(label) == len(levels) for label in labels)
