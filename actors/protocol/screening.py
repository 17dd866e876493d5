"""What members' hooks took out of their messages, applied to the message that those were made from.

The values are encoded, and are read without the user's classes, since the state actor lacks those.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from msgpack import ExtType

from elenco.actors.protocol import values

#: A message, and what its receiver's hooks left of it: None if they refused it.
Edit = tuple[bytes, bytes | None]
#: A part of a value that holds no other: text, or the bytes of something that can only be kept or dropped.
_Part = str | bytes

MASK = "[removed]"
#: In the scripts that put no spaces between words, each character counts as one.
_WORD = re.compile(r"[^\W\u2e80-\U0003ffff]+|\w")
_WORD_OR_MARK = re.compile(rf"{_WORD.pattern}|\S")
_JSON_ESCAPE = re.compile(r"\\[nrt]")


def removed(before: bytes, after: bytes) -> set[_Part]:
    """The words, marks and files that a hook took out. One that only added something took out none."""
    return set(_count(before) - _count(after))


def carried_over(original: bytes, edits: Collection[Edit]) -> bytes | None:
    """`original`, without what hooks took out of the parts of it that were passed on. None is a refusal."""
    try:
        return _carried_over(original, edits)
    except RecursionError:  # it cannot be masked, so it is not kept
        return None


def _carried_over(original: bytes, edits: Collection[Edit]) -> bytes | None:
    losses = {(old, new): None if new is None else removed(old, new) for old, new in edits}
    losses = {edit: gone for edit, gone in losses.items() if gone is None or gone}
    if not losses:
        return original
    if len(losses) == 1 and (only := next(iter(losses)))[0] == original:
        return only[1]
    sources, secrets = _Sources(_parts_of(original)), defaultdict[_Part, set[_Part]](set)
    for (before, _), gone in losses.items():
        for source in (source for part in _parts_of(before) for source in sources.of(part)):
            if gone is None:
                return None
            secrets[source] |= gone

    def mask(leaf: Any) -> Any:
        gone = secrets.get(part := _as_part(leaf))
        if gone and isinstance(leaf, str):
            return _WORD.sub(lambda word: MASK if word[0].casefold() in gone else word[0], leaf)
        return MASK if gone and not gone.isdisjoint(_tokens(part)) else leaf

    return values.encode_unbounded(_mapped(values.decode_opaque(original), mask)) if secrets else original


class _Sources:
    """Finds the parts of one message that another's was made from: by wrapping them, or cutting them up."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = set(parts)
        self._phrases = {part: _phrase(part) for part in self._parts if isinstance(part, str)}
        self._by_word = defaultdict[str, list[str]](list)
        for part, phrase in self._phrases.items():
            for word in set(phrase.split()):
                self._by_word[word].append(part)
        # Two texts are compared only if one has the other's rarest word, or a fan-out would be quadratic.
        self._by_rarest_word = defaultdict[str, list[str]](list)
        for part, phrase in self._phrases.items():
            if words := phrase.split():
                self._by_rarest_word[self._rarest(words)].append(part)

    def of(self, part: _Part) -> Iterator[_Part]:
        if part in self._parts:
            yield part
        elif isinstance(part, str) and (words := (phrase := _phrase(part)).split()):
            longer = self._by_word.get(self._rarest(words), ())
            yield from (each for each in longer if phrase in self._phrases[each])
            shorter = (each for word in set(words) for each in self._by_rarest_word.get(word, ()))
            yield from (each for each in shorter if self._phrases[each] in phrase)

    def _rarest(self, words: list[str]) -> str:
        return min(words, key=lambda word: len(self._by_word.get(word, ())))


def _phrase(text: str) -> str:
    return f" {' '.join(_WORD.findall(_JSON_ESCAPE.sub(' ', text).casefold()))} "


def _count(message: bytes) -> Counter[_Part]:
    return Counter(token for part in _parts_of(message) for token in _tokens(part))


def _tokens(part: _Part) -> list[_Part]:
    if isinstance(part, bytes):
        return [part]
    return [token.casefold() for token in _WORD_OR_MARK.findall(_JSON_ESCAPE.sub(" ", part))]


def _parts_of(message: bytes) -> list[_Part]:
    parts, pending = [], [values.decode_opaque(message)]
    while pending:
        value = pending.pop()
        if isinstance(value, ExtType) and (contents := values.contents_of(value)) is not None:
            pending += contents
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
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
