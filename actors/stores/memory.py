"""A store in this process's memory, for tests. It is SQLite without the file, so it runs the real queries."""

import asyncio
import sqlite3
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, Self

from elenco.actors.errors import StoreError
from elenco.actors.stores.database import Lock, Rows, Statement
from elenco.actors.stores.sqlite import SQLite, prepare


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
        prepare(self._connection, "memory", read_only=False)
        # Every runtime on this store shares the one connection, perhaps from another thread.
        self._lock = threading.Lock()
        self._present_owners: set[str] = set()
        weakref.finalize(self, self._connection.close)

    def _copy(self) -> "MemoryStore":
        """What a crash would leave now, once every lease had run out."""
        copy = MemoryStore()
        with self._lock:
            self._connection.backup(copy._connection)
        copy._connection.executescript("DELETE FROM leases; UPDATE runs SET owner = NULL")
        return copy

    def __reduce__(self) -> NoReturn:
        raise StoreError("a MemoryStore cannot leave its process. Give engine='inline', or a store's URL.")

    def __repr__(self) -> str:
        return "MemoryStore()"


class MemoryDatabase(SQLite):
    """One connection to a `MemoryStore`. Its transactions, even those that only read, take turns."""

    def __init__(self, store: MemoryStore, *, read_only: bool = False) -> None:
        super().__init__(Path(":memory:"), read_only=read_only)
        self._store = store
        self._connection = store._connection
        self._owners: set[str] = set()
        self._has_lock = False

    async def exchange(
        self, statements: Sequence[Statement], *, commit: bool, locks: Sequence[Lock] = ()
    ) -> list[Rows]:
        """See `Database`."""
        while not (self._has_lock or self._store._lock.acquire(blocking=False)):
            await asyncio.sleep(0.001)
        self._has_lock = True
        return await super().exchange(statements, commit=commit)

    def rollback(self) -> None:
        """See `Database`."""
        if self._has_lock:
            super().rollback()
            self._has_lock = False
            self._store._lock.release()

    async def hold_presence(self, owner: str) -> None:
        """Show that this owner lives, until `close`."""
        self._owners.add(owner)
        self._store._present_owners.add(owner)

    async def is_present(self, owner: str) -> bool:
        """See `Database`."""
        return owner in self._store._present_owners

    def close(self) -> None:
        """Give up presence. The data stays with the store."""
        self.rollback()
        self._store._present_owners -= self._owners

    async def _commit(self, connection: sqlite3.Connection) -> None:
        connection.commit()
        self.rollback()  # which now only releases the lock
