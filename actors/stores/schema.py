"""The tables that every kind of store shares, in SQLite's dialect."""

from elenco.actors.errors import StoreError

VERSION = 3
FIRST_VERSION = 2
APPLICATION_ID = int.from_bytes(b"Elnc")

#: The first format. `CHANGES` lead from there, for a new store as for an old one.
TABLES = """
CREATE TABLE owners (name TEXT PRIMARY KEY, epoch TEXT NOT NULL, seen REAL NOT NULL);
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, runs INTEGER NOT NULL, updated REAL NOT NULL, bucket INTEGER NOT NULL, "user" TEXT
) WITHOUT ROWID;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, session TEXT NOT NULL, number INTEGER NOT NULL, root TEXT NOT NULL,
    status TEXT NOT NULL, owner TEXT, created REAL NOT NULL, updated REAL NOT NULL, "order" BLOB NOT NULL,
    due REAL, bucket INTEGER NOT NULL, tenant TEXT NOT NULL DEFAULT ''
);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_by_age ON runs (created, id);
CREATE INDEX runs_of_tenant ON runs (tenant, created, id);
CREATE INDEX runs_by_status ON runs (tenant, status, created, id) WHERE status <> 'completed';
CREATE INDEX sessions_by_age ON sessions (updated);
CREATE INDEX sessions_of_user ON sessions ("user", id) WHERE "user" IS NOT NULL;
CREATE INDEX runs_of_session ON runs (session, number);
CREATE INDEX runs_at_work ON runs (owner) WHERE status = 'running';
CREATE TABLE journal (
    run TEXT, number INTEGER, record BLOB NOT NULL, PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE TABLE turns (session TEXT, number INTEGER, turn BLOB NOT NULL, PRIMARY KEY (session, number));
CREATE TABLE state (scope TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (scope, key))
"""

CHANGES = {
    3: """
    CREATE TABLE deleted_runs (incarnation TEXT PRIMARY KEY, created REAL NOT NULL);
    CREATE INDEX deleted_runs_by_age ON deleted_runs (created)
    """,
}


def changes_since(version: int) -> list[str]:
    """The statements that bring a store of that format up to date."""
    return [each for later in range(version + 1, VERSION + 1) for each in CHANGES[later].split(";")]


def require_readable(place: object, version: int) -> None:
    if version < FIRST_VERSION:
        raise StoreError(f"{place} has format {version}, which no release wrote. Give store= a new one.")
    if version > VERSION:
        raise StoreError(f"{place} has format {version}, and we read up to {VERSION}. Upgrade Elenco.")
