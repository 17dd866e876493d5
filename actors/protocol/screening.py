"""What a hook took out of one message, applied to the message that it was made from.

The values are encoded, and are read without the user's classes, since the state actor lacks those.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgpack import ExtType

from elenco.actors.protocol import values

MASK = "[removed]"
#: A word or a mark. In the scripts that put no spaces between words, each character counts as one.
_TOKEN = re.compile(r"[^\W\u2e80-\U0003ffff]+|\S")


def removed(before: bytes, after: bytes) -> set[str | bytes]:
    """The words, marks and files that a hook took out. One that only added something took out none."""
    old, new = (Counter(_tokens(values.decode_opaque(each))) for each in (before, after))
    return set(old - new)


def carried_over(original: bytes | None, before: bytes | None, after: bytes | None) -> bytes | None:
    """`original`, without what a hook took out in turning `before` into `after`. None is a refusal."""
    if original is None or before is None or after is None:
        return None
    if not (gone := removed(before, after)):
        return original
    if original == before:
        return after
    secrets = {token for token in gone if isinstance(token, bytes) or len(token) > 1 or token.isalnum()}
    value = values.decode_opaque(original)
    masked = _masked(value, secrets)
    return original if masked == value else values.encode_unbounded(masked)


def _tokens(value: Any) -> Iterator[str | bytes]:
    if isinstance(value, ExtType):
        try:
            value = values.decode_opaque(value.data)
        except (ValueError, TypeError):  # it holds no values of its own
            value = value.data
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, ExtType):
        yield from _tokens(value)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tokens(each)
    elif isinstance(value, bytes):
        yield value
    else:
        yield from (token.casefold() for token in _TOKEN.findall(str(value)))


def _masked(value: Any, secrets: set[str | bytes]) -> Any:
    if isinstance(value, str):
        return _TOKEN.sub(lambda token: MASK if token[0].casefold() in secrets else token[0], value)
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(each, secrets) for key, each in value.items()}
    return value if secrets.isdisjoint(_tokens(value)) else MASK
