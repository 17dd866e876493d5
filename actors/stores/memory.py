"""A store in this process's memory, for tests. It is SQLite without the file, so it runs the real queries."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Self

from elenco.actors.errors import StoreError
from elenco.actors.protocol.shards import WHOLE, Shard
from elenco.actors.stores.sqlite import SQLite


class MemoryStore(str):
    """An empty store that writes no file. Give it as `store=`, where a URL would go, with `engine="inline"`.

    Its runs and sessions last as long as the object does, so a second runtime finds what the first left.

    Example:
        store = MemoryStore()
        async with Runtime(agent, store=store, engine="inline") as rt:
            await rt.run("I am Ana.", session_id="ana")
        async with Runtime(agent, store=store, engine="inline") as rt:
            await rt.run("Who am I?", session_id="ana")
    """

    def __new__(cls) -> Self:
        return super().__new__(cls, "memory://")

    def __init__(self) -> None:
        self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        # Every runtime on this store shares the one connection, perhaps from another thread.
        self._lock = threading.RLock()
        self._present_owners: set[str] = set()
        weakref.finalize(self, self._connection.close)

    def __reduce__(self) -> NoReturn:
        raise StoreError("a MemoryStore cannot leave its process. Give engine='inline', or a store's URL.")

    def __repr__(self) -> str:
        return "MemoryStore()"


class MemoryDatabase(SQLite):
    """One state actor's connection to a `MemoryStore`."""

    def __init__(self, store: MemoryStore, *, read_only: bool = False) -> None:
        self._store = store
        self._owners: set[str] = set()
        with store._lock:
            super().__init__(Path(":memory:"), read_only=read_only)

    @contextmanager
    def transaction(self, shard: Shard = WHOLE) -> Iterator[None]:
        """Run alone in the whole store."""
        with self._store._lock, super().transaction(shard):
            yield

    def hold_presence(self, owner: str) -> None:
        """Show that this owner lives, until `close`."""
        self._owners.add(owner)
        self._store._present_owners.add(owner)

    def is_present(self, owner: str) -> bool:
        """Whether a connection that is still open holds this owner's presence."""
        return owner in self._store._present_owners

    def copy_into(self, other: MemoryStore) -> None:
        """Replace the contents of another store with what has been committed here."""
        with self._store._lock:
            self._connection.backup(other._connection)

    def close(self) -> None:
        """Give up presence. The data stays with the store."""
        self._store._present_owners -= self._owners

    def _connect(self) -> sqlite3.Connection:
        return self._store._connection
