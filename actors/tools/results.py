"""A lazy result, such as a cursor, a `map` or a generator, is read while its tool's timeout still counts."""

import itertools
import sqlite3
from collections.abc import AsyncIterator, Iterator
from typing import Any

from elenco.actors.errors import BadValue
from elenco.actors.host import threads
from elenco.actors.protocol.tables import Table

MAX_ITEMS = 100_000


async def read(result: Any) -> Any:
    if isinstance(result, AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_ITEMS:
                break
        return _finished(result, items)
    if isinstance(result, Iterator) and not isinstance(result, sqlite3.Cursor):  # which stays on its thread
        return await threads.call(read_on_this_thread, result)
    return read_on_this_thread(result)


def read_on_this_thread(result: Any) -> Any:
    if not isinstance(result, Iterator):
        return result
    return _finished(result, list(itertools.islice(result, MAX_ITEMS + 1)))


def _finished(source: Any, items: list[Any]) -> list[Any]:
    """A cursor's rows are bare tuples. The names of their columns are in its DB-API `description`."""
    if len(items) > MAX_ITEMS:
        raise BadValue(f"its result has over {MAX_ITEMS:,} items. Return a page of them.")
    description = getattr(source, "description", None) if hasattr(source, "fetchall") else None
    if description and all(type(item) is tuple and len(item) == len(description) for item in items):
        return Table.of([column[0] for column in description], items)
    return items
