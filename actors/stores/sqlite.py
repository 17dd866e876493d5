"""The embedded store: one SQLite file, synced at every commit."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from elenco.actors.errors import StoreError
from elenco.actors.protocol.shards import WHOLE, Shard
from elenco.actors.stores.presence import FileLocks
from elenco.actors.stores.schema import (
    APPLICATION_ID,
    FIRST_VERSION,
    TABLES,
    VERSION,
    Dialect,
    changes_since,
    require_readable,
)

_DIALECT = Dialect(text="TEXT", integer="INTEGER", real="REAL", blob="BLOB", clustered="WITHOUT ROWID")
_SCHEMA = [
    *_DIALECT.statements(TABLES),
    "CREATE TABLE inbox (run TEXT, request BLOB, PRIMARY KEY (run, request)) WITHOUT ROWID",
]
#: To SQLite, `$1` is a parameter whose name is "1". No statement has more than these.
_PARAMETER_NAMES = tuple(str(number) for number in range(1, 33))


class SQLite:
    """A `Database` in one SQLite file, which is created if it is missing."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._path = path
        self._read_only = read_only
        self._locks = FileLocks(path.resolve())
        with self._errors():
            self._connection = self._connect()
        try:
            self._prepare()
        except StoreError:
            self.close()
            raise

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run one statement, and return its rows."""
        return self._connection.execute(statement, _by_name(parameters)).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one statement for each row of parameters."""
        self._connection.executemany(statement, map(_by_name, rows))

    @contextmanager
    def transaction(self, shard: Shard = WHOLE) -> Iterator[None]:
        """SQLite has one lock, so shards take turns."""
        with self._errors():
            self.execute("BEGIN" if self._read_only else "BEGIN IMMEDIATE")
            try:
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    def lock_shared_state(self) -> None:
        """The one lock covers it."""

    def hold_presence(self, owner: str) -> None:
        """Show that this owner lives, by a locked file beside the store."""
        self._locks.hold(owner)

    def is_present(self, owner: str) -> bool:
        """Whether some connection still holds this owner's presence."""
        return self._locks.is_held(owner)

    def close(self) -> None:
        """Close the connection, and give up any presence that it holds."""
        self._locks.close()
        self._connection.close()

    def _connect(self) -> sqlite3.Connection:
        if not self._read_only:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # It holds conversations, so a new one is private. SQLite gives its log the same mode.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
        uri = f"{self._path.absolute().as_uri()}?mode={'ro' if self._read_only else 'rw'}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=10, check_same_thread=False)

    def _prepare(self) -> None:
        with self.transaction():
            [(application,)], [(version,)] = map(
                self.execute, ("PRAGMA application_id", "PRAGMA user_version")
            )
            if application != APPLICATION_ID and self.execute("SELECT 1 FROM sqlite_master"):
                raise StoreError(f"{self._path} is another program's database. Give store= a new file.")
            if version == 0 and not self._read_only:
                for statement in _SCHEMA:
                    self.execute(statement)
                version = FIRST_VERSION
            require_readable(self._path, version)
            if self._read_only:
                return
            for statement in changes_since(version, _DIALECT):
                self.execute(statement)
            # Written every time, because a file that we may only read opens without complaint.
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {VERSION}")
        with self._errors():
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = FULL")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"the store {self._path} cannot be used: {error}. "
                "It must be an Elenco store or a new file, in a writable folder with free space."
            ) from None


def _by_name(parameters: Sequence[object]) -> dict[str, object]:
    return dict(zip(_PARAMETER_NAMES, parameters, strict=False))
