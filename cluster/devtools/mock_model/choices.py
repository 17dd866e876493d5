"""Choosing among names by a message alone, so that every process and every retry chooses alike."""

import hashlib
import re
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def choose(options: Sequence[T], message: str, seed: int = 0) -> T:
    """The option that the message mentions first, or else one picked by its hash."""
    if named := mentioned(options, message):
        return named[0]
    # Without the options in the hash, every level of a hierarchy would take the same branch.
    digest = hashlib.sha256(ascii((seed, message, list(options))).encode()).digest()
    return options[int.from_bytes(digest[:8]) % len(options)]


def mentioned(options: Sequence[T], message: str) -> list[T]:
    """The options that are whole words of the message, in the message's order."""
    lowered = message.lower()  # most options are not in it, and then need no pattern compiled
    found = [
        (match.start(), number)
        for number, option in enumerate(options)
        if str(option).lower() in lowered
        and (match := re.search(rf"(?<![\w-]){re.escape(str(option))}(?![\w-])", message, re.IGNORECASE))
    ]
    return [options[number] for _, number in sorted(found)]
