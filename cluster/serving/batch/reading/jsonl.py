"""JSON Lines: an object or a string on each line."""

import json
from collections.abc import Iterator
from typing import Any

from elenco.actors.errors import BadValue, DefinitionError
from elenco.cluster.serving.batch.reading.rows import (
    MAX_CHARACTERS,
    TOO_LONG,
    BadRow,
    Row,
    require_utf8,
    row_of,
)

_ARRAY = "it is a JSON array, not JSON Lines. Put each row on a line of its own, as `jq -c '.[]'` does."
_INDENTED = "this object spans lines, so it is not JSON Lines. Put each row on one line, as `jq -c .` does."


def read(lines: Iterator[tuple[int, str]], field: str | None) -> Iterator[Row | BadRow]:
    """The rows of numbered lines. `field` names the input, and None stands for the whole object."""
    filled = ((number, line) for number, line in lines if line.strip())
    for count, (number, line) in enumerate(filled):
        # Some lines of an indented document are valid by themselves, and would be run.
        if count == 0 and line.lstrip().startswith("[") and not line.rstrip().endswith("]"):
            raise DefinitionError(_ARRAY)
        if count == 0 and line.strip() == "{":
            raise DefinitionError(_INDENTED, place=f"line {number}")
        try:
            yield row_of(number, _record(line), field)
        except BadValue as error:
            yield BadRow(number, error.message)


def _record(line: str) -> dict[str, Any] | str:
    if len(line) > MAX_CHARACTERS:
        raise BadValue(TOO_LONG)
    try:
        record = json.loads(require_utf8(line).rstrip(), parse_constant=lambda _: None)  # NaN is a gap
    except json.JSONDecodeError as error:
        fact = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise BadValue(f"it is not JSON: {fact}. Write one object or string on each line.") from None
    except (ValueError, RecursionError):
        raise BadValue("it nests too deeply, or has a number too long to read. Pass it as text.") from None
    if isinstance(record, list):
        raise BadValue(_ARRAY)
    if not isinstance(record, dict | str):
        raise BadValue('it is neither an object nor a string. Write it as {"input": ...}.')
    return record
