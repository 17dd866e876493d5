"""The embedded store: one SQLite file, synced at every commit."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from elenco.actors.errors import StoreError

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Elnc")

_SCHEMA = """
CREATE TABLE owners (name TEXT PRIMARY KEY, epoch TEXT NOT NULL, seen REAL NOT NULL);
CREATE TABLE sessions (id TEXT PRIMARY KEY, runs INTEGER NOT NULL, updated REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, session TEXT NOT NULL, number INTEGER NOT NULL, root TEXT NOT NULL,
    status TEXT NOT NULL, owner TEXT, created REAL NOT NULL, updated REAL NOT NULL, "order" BLOB NOT NULL,
    due REAL
);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_by_age ON runs (created, id);
CREATE INDEX sessions_by_age ON sessions (updated);
CREATE INDEX runs_of_session ON runs (session, number);
CREATE INDEX runs_at_work ON runs (owner) WHERE status = 'running';
CREATE TABLE journal (
    run TEXT, number INTEGER, record BLOB NOT NULL, PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE TABLE turns (session TEXT, number INTEGER, turn BLOB NOT NULL, PRIMARY KEY (session, number));
CREATE TABLE state (scope TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (scope, key));
CREATE TABLE inbox (run TEXT, request BLOB, PRIMARY KEY (run, request)) WITHOUT ROWID
"""


class SQLite:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                path, isolation_level=None, timeout=10, check_same_thread=False
            )
        try:
            self._prepare()
        except StoreError:
            self.close()
            raise

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        return self._connection.execute(statement, parameters).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._errors():
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    def _prepare(self) -> None:
        with self.transaction():
            [(application,)], [(version,)] = map(
                self.execute, ("PRAGMA application_id", "PRAGMA user_version")
            )
            if application != _APPLICATION_ID and self.execute("SELECT 1 FROM sqlite_master"):
                raise StoreError(f"{self._path} is another program's database. Give store= a new file.")
            if version > VERSION:
                raise StoreError(
                    f"{self._path} has format {version}, and we read up to {VERSION}. Upgrade Elenco."
                )
            if version == 0:
                for statement in _SCHEMA.split(";"):
                    self.execute(statement)
            # Written every time, because a file that we may only read opens without complaint.
            self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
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
