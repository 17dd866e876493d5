"""How a record of a file becomes the input of a run."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from elenco.actors.errors import BadValue
from elenco.actors.protocol import values
from elenco.actors.protocol.runs import require_id

MAX_CHARACTERS = 4_000_000
TOO_LONG = f"it is over {MAX_CHARACTERS:,} characters. Keep the text elsewhere, and pass a reference to it."
_LABELS = ("id", "session_id", "user_id")


@dataclass(frozen=True)
class Row:
    """The input of one run, and the line of the file where it begins."""

    line: int
    input: Any
    id: Any = None
    session_id: str | None = None
    user_id: str | None = None

    @property
    def digest(self) -> str:
        """A hash of the content, which does not depend on the row's place or on its file's format."""
        id = str(self.id) if type(self.id) is int else self.id
        content = [self.input, id, self.session_id, self.user_id]
        return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class BadRow:
    """A line that cannot be run, and why."""

    line: int
    problem: str


def row_of(line: int, record: Mapping[str, Any] | str, field: str | None) -> Row | BadRow:
    """`field` names the input. Without one, the whole record is the input."""
    try:
        if isinstance(record, str):
            return Row(line, _usable(record))
        names = find(record, field)
        message = record if field is None else record[names[field]]
        id, session, user = (_label(record[names[each]]) if each in names else None for each in _LABELS)
        values.encode(id, "its id")
        return Row(line, _usable(message), id, _name("session_id", session), _name("user_id", user))
    except BadValue as error:
        return BadRow(line, error.message)


def find(names: Iterable[str], field: str | None) -> dict[str, str]:
    """How a record spells each of the fields that are read."""
    names, found = list(names), {}
    spellings = [spelling(name) for name in names]
    for wanted in _LABELS if field is None else (field, *_LABELS):
        matches = [name for name, each in zip(names, spellings, strict=True) if each == spelling(wanted)]
        if len(matches) > 1:
            raise BadValue(f"{matches[0]!r:.80} and {matches[1]!r:.80} are both {wanted!r}. Rename one.")
        if matches:
            found[wanted] = matches[0]
        elif wanted == field:
            raise BadValue(
                f"there is no {field!r}, only {', '.join(map(repr, names)) or 'an empty object':.200}. "
                "Name the input with --input-field, or pass --whole-row."
            )
    return found


def spelling(name: str) -> str:
    """` Session ID`, `sessionId` and `session_id` are one name."""
    return re.sub(r"[\s_-]", "", name).casefold()


def require_utf8(text: str) -> str:
    """Raise `BadValue` if the text was decoded from bytes that are not UTF-8."""
    if not text.isascii() and re.search("[\udc80-\udcff]", text):
        raise BadValue("it is not UTF-8. Save the file as UTF-8, which Excel calls CSV UTF-8.")
    return text


def _usable(message: Any) -> Any:
    if _is_blank(message):
        raise BadValue("its input is empty. Fill it in, or remove the row.")
    values.encode(message, "its input")
    return message


def _label(value: Any) -> Any:
    if _is_blank(value):
        return None
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column with gaps
        return int(value)
    return value.strip() if isinstance(value, str) else value


def _name(what: str, label: Any) -> str | None:
    return None if label is None else require_id(what, str(label) if type(label) is int else label)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
