"""What members' hooks took out of their messages, applied to the message that those were made from.

The values are encoded, and are read without the user's classes, since the state actor lacks those.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

from msgpack import ExtType

from elenco.actors.protocol import values

#: A message, and what its receiver's hooks left of it: None if they refused it.
Edit = tuple[bytes, bytes | None]
#: A part of a value that holds no other: text, or the bytes of something that can only be kept or dropped.
_Part = str | bytes

MASK = "[removed]"
#: Comparing is done in the state actor, which every session waits for. Past this, a message is left out.
MAX_COMPARED_CHARACTERS = 2_000_000
#: Two texts that share this many words in a row are taken to have one source.
_RUN = 4

#: In the scripts that put no spaces between words, each character counts as a word.
_WORD = re.compile(r"[^\W\u2e80-\U0003ffff]+|\w")
#: A stretch of a text that is masked whole or not at all. Text may have been written as JSON on its way.
_STRETCH = re.compile(r"\\[nrt]|(?:\\u[0-9a-f]{4}|[^\W\u2e80-\U0003ffff])+|\w")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\[nrt]")
_MARK = re.compile(r"[^\w\s]")
_IDENTIFIER = re.compile(r"(?=.*\d).{4,}")


def removed(before: bytes, after: bytes) -> set[_Part]:
    """The words, marks and files that a hook took out. One that only added something took out none."""
    return set(_count(before) - _count(after))


def carried_over(original: bytes, edits: Collection[Edit]) -> bytes | None:
    """`original`, without what hooks took out of the messages that were made from it. None is a refusal."""
    try:
        sent = [before for before, _ in edits]
        if max(_characters(original), sum(map(_characters, sent))) > MAX_COMPARED_CHARACTERS:
            return next(iter(edits))[1] if sent == [original] else None
        return _carried_over(original, edits)
    except (RecursionError, ValueError, TypeError, LookupError):  # it cannot be masked, so it is not kept
        return None


def _carried_over(original: bytes, edits: Collection[Edit]) -> bytes | None:
    losses = {(old, new): None if new is None else removed(old, new) for old, new in edits}
    losses = {edit: gone for edit, gone in losses.items() if gone is None or gone}
    if not losses:
        return original
    if len(losses) == 1 and (only := next(iter(losses)))[0] == original:
        return only[1]
    source, secrets = _Source(original), set[_Part]()
    for (before, _), gone in losses.items():
        if before == original or source.went_into(before):
            if gone is None:
                return None
            secrets |= gone

    def mask(leaf: Any) -> Any:
        if isinstance(leaf, str):
            return _STRETCH.sub(lambda each: each[0] if secrets.isdisjoint(_words(each[0])) else MASK, leaf)
        return leaf if secrets.isdisjoint(_words(_as_part(leaf))) else MASK

    return values.encode_unbounded(_mapped(values.decode_opaque(original), mask)) if secrets else original


class _Source:
    """Tells whether another message was made from this one, by wrapping it or by cutting it up."""

    def __init__(self, message: bytes) -> None:
        self._parts = [words for part in _parts_of(message, keys=False) if (words := _words(part))]
        self._short_parts = {hash(tuple(words)) for words in self._parts if len(words) < _RUN}
        self._runs: dict[int, set[int]] = {}

    def went_into(self, message: bytes) -> bool:
        return any(map(self._shares_with, map(_words, _parts_of(message, keys=False))))

    def _shares_with(self, words: list[_Part]) -> bool:
        identifiers: list[_Part] = [w for w in words if isinstance(w, str) and _IDENTIFIER.match(w)]
        return bool(words) and (
            self._has_a_run_of(words, min(_RUN, len(words)))
            or self._has_a_run_of(identifiers, 1)
            or any(not self._short_parts.isdisjoint(_runs(words, length)) for length in range(1, _RUN))
        )

    def _has_a_run_of(self, words: list[_Part], length: int) -> bool:
        if length not in self._runs:
            self._runs[length] = {run for own in self._parts for run in _runs(own, length)}
        return not self._runs[length].isdisjoint(_runs(words, length))


def _runs(words: list[_Part], length: int) -> Iterator[int]:
    return map(hash, zip(*(words[start:] for start in range(length)), strict=False))


def _characters(message: bytes) -> int:
    return sum(len(part) for part in _parts_of(message, keys=True) if isinstance(part, str))


def _count(message: bytes) -> Counter[_Part]:
    counts = Counter[_Part]()
    for part in _parts_of(message, keys=True):
        counts.update(_words(part) + (_MARK.findall(part) if isinstance(part, str) else []))
    return counts


def _words(part: _Part) -> list[_Part]:
    if isinstance(part, bytes):
        return [part]
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", part)
    return [word.casefold() for word in _WORD.findall(text)]


def _parts_of(message: bytes, *, keys: bool) -> list[_Part]:
    parts, pending = [], [values.decode_opaque(message)]
    while pending:
        value = pending.pop()
        if isinstance(value, ExtType) and (contents := values.contents_of(value)) is not None:
            pending += contents
        elif isinstance(value, dict):
            pending += [*value, *value.values()] if keys else value.values()
        elif isinstance(value, list):
            pending += value
        elif value is not None and not isinstance(value, bool):
            parts.append(_as_part(value))
    return parts


def _as_part(leaf: Any) -> _Part:
    if isinstance(leaf, ExtType):
        return bytes(leaf.data)
    return leaf if isinstance(leaf, bytes) else str(leaf)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, ExtType) and (contents := values.contents_of(value)) is not None:
        return values.with_contents(value, _mapped(contents, change))
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(each, change) for key, each in value.items()}
    return [_mapped(each, change) for each in value] if isinstance(value, list) else change(value)
