"""Lets a load test put harmless parts in the place of those that reach outside.

Rewriting the topology would not do: it would miss the definitions that are made during a run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Substitute = Callable[[Any], Any]

current: ContextVar[Substitute | None] = ContextVar("elenco_substitute", default=None)


@contextmanager
def using(substitute: Substitute | None) -> Iterator[None]:
    """Open a runtime in here, and its hosts use what `substitute` gives for each part."""
    token = current.set(substitute)
    try:
        yield
    finally:
        current.reset(token)


def stand_in(part: T) -> T:
    return substitute(part) if (substitute := current.get()) else part
