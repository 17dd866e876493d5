"""Tool calls from the pieces of a stream. There is no I/O here.

Servers put parallel calls at one index, and they also send one call's arguments more than once. So the
pieces are first cut into drafts, one for each JSON object, and then drafts that repeat a call are merged.
Where a stream can be read both ways it is one call: a model can ask again, but a tool cannot undo.
"""

import json
from dataclasses import dataclass, field
from typing import Any

_decoder = json.JSONDecoder()


@dataclass(slots=True)
class Draft:
    """A call, or a repeat of one."""

    index: int | None
    id: str = ""
    name: str = ""
    #: False while the id or the name is only taken over from the draft before.
    has_id: bool = False
    has_name: bool = False
    extra: dict[str, Any] = field(default_factory=dict)
    _joined: str = ""
    _since_snapshot: str = ""

    def write(self, text: str) -> None:
        """Add the next piece of the arguments."""
        self._joined += text
        if _opens_an_object(text) and _squeezed(text).startswith(_squeezed(self._since_snapshot)):
            self._since_snapshot = ""
        self._since_snapshot += text

    @property
    def arguments(self) -> str:
        """A nested object can look like a cumulative snapshot, so the plain reading is tried first."""
        readings = map(without_repeats, (self._joined, self._since_snapshot))
        return next((text for text in readings if _object(text) is not None), self._joined.strip())

    @property
    def complete(self) -> bool:
        """Whether the arguments so far are a whole JSON object."""
        return self._joined.rstrip().endswith("}") and _object(self.arguments) is not None

    def may_repeat(self, earlier: "Draft") -> bool:
        """Whether the index, the id and the name allow it, whatever the arguments are."""
        if self.has_name and self.name != earlier.name:
            return False
        if self.has_id and earlier.has_id:
            return self.id == earlier.id and (self._is_beside(earlier) or self.says_the_same(earlier))
        if self.has_name and not (self.has_id or earlier.has_id) and self.arguments:
            return False  # on a server that gives no ids, the name is what announces a call
        return self._is_beside(earlier) or (not self.name and self.says_the_same(earlier))

    def says_the_same(self, other: "Draft") -> bool:
        """Whether both have the same arguments, however they are spelt."""
        return _same(self.arguments, other.arguments)

    def _is_beside(self, other: "Draft") -> bool:
        return self.index is None or self.index == other.index

    def absorb(self, repeat: "Draft") -> None:
        """Take from a repeat of this call whatever it adds: an id, extra fields or fuller arguments."""
        self.extra = repeat.extra | self.extra
        if repeat.has_id:
            self.id, self.has_id = repeat.id, True
        if adds_to(self.arguments, repeat.arguments):
            self._joined = self._since_snapshot = repeat.arguments


class CallAssembler:
    """Rebuilds tool calls from streamed pieces, which servers cut, number and repeat in different ways."""

    def __init__(self) -> None:
        self._drafts: list[Draft] = []

    def add(self, index: int | None, id: str, name: str, text: str) -> Draft:
        """Take one piece, and return the draft that it went to."""
        beside = [each for each in reversed(self._drafts) if index is None or each.index == index]
        draft = next((each for each in beside if id and each.id == id), beside[0] if beside else None)
        if draft is None or (name and draft.name and (name, id or draft.id) != (draft.name, draft.id)):
            self._drafts.append(draft := Draft(index))
        elif (_opens_an_object(text) or (name and draft.name and not text)) and draft.complete:
            self._drafts.append(draft := Draft(draft.index, draft.id, draft.name))
        if id and not draft.has_id:
            draft.id, draft.has_id = id, True
        if name:
            draft.name, draft.has_name = name, True
        draft.write(text)
        return draft

    def calls(self) -> list[Draft]:
        """The calls so far, with repeats merged."""
        calls: list[Draft] = []
        for draft in self._drafts:
            if original := _original(draft, [call for call in calls if draft.may_repeat(call)]):
                original.absorb(draft)
            else:
                calls.append(draft)
        self._drafts = calls
        return calls


def _original(draft: Draft, candidates: list[Draft]) -> Draft | None:
    if not candidates:
        return None
    last = candidates[-1]
    same = (call for call in candidates if draft.says_the_same(call))
    if not (_is_empty(last.arguments) or _is_empty(draft.arguments)) and (original := next(same, None)):
        return original
    return last if is_a_version(last.arguments, draft.arguments) else None


def is_a_version(earlier: str, later: str) -> bool:
    """Whether two texts can be one call's arguments: the same, a placeholder, or a fuller snapshot."""
    if earlier == later or _is_empty(earlier) or _is_empty(later):
        return True
    before, after = _object(earlier), _object(later)
    return before is not None and _grows_into(before, after)


def adds_to(earlier: str, later: str) -> bool:
    """Whether the later version of a call's arguments is the one to keep."""
    return not earlier or not (_is_empty(later) or _same(earlier, later))


def _same(one: str, other: str) -> bool:
    """Whitespace, escapes and the order of keys do not count."""
    return one == other or ((value := _object(one)) is not None and value == _object(other))


def without_repeats(text: str) -> str:
    """One object for `{}{"a": 1}` or `{"a": 1}{"a": 1}`. Any other text is only stripped."""
    rest = text = text.strip()
    kept: Any = {}
    kept_text = text
    while rest:
        try:
            value, end = _decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return text
        if _grows_into(kept, value):
            kept, kept_text = value, rest[:end]
        elif value != {}:
            return text
        rest = rest[end:].lstrip()
    return kept_text


def _grows_into(before: Any, after: Any) -> bool:
    """Whether `before` can be an earlier snapshot of `after`, in which only the last item is unfinished."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() <= after.keys() and _grows_into([*before.values()], [after[k] for k in before])
    if isinstance(before, list) and isinstance(after, list):
        last = len(before) - 1
        return not before or (
            last < len(after) and before[:last] == after[:last] and _grows_into(before[last], after[last])
        )
    if isinstance(before, str) and isinstance(after, str):
        return after.startswith(before)
    return bool(before == after)


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _is_empty(arguments: str) -> bool:
    return _squeezed(arguments) in ("", "{}")


def _opens_an_object(text: str) -> bool:
    return text.lstrip().startswith("{")


def _squeezed(text: str) -> str:
    return "".join(text.split())
