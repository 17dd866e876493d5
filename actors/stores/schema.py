"""The tables that every kind of store shares. Only the words in braces differ between databases."""

from typing import NamedTuple

from elenco.actors.errors import StoreError

VERSION = 3
FIRST_VERSION = 2
APPLICATION_ID = int.from_bytes(b"Elnc")

#: The first format. `CHANGES` lead from there, for a new store as for an old one.
TABLES = """
CREATE TABLE owners (name {text} PRIMARY KEY, epoch {text} NOT NULL, seen {real} NOT NULL);
CREATE TABLE sessions (
    id {text} PRIMARY KEY, runs {integer} NOT NULL, updated {real} NOT NULL, bucket {integer} NOT NULL,
    "user" {text}
) {clustered};
CREATE TABLE runs (
    id {text} PRIMARY KEY, session {text} NOT NULL, number {integer} NOT NULL, root {text} NOT NULL,
    status {text} NOT NULL, owner {text}, created {real} NOT NULL, updated {real} NOT NULL,
    "order" {blob} NOT NULL, due {real}, bucket {integer} NOT NULL, tenant {text} NOT NULL DEFAULT ''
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
    run {text}, number {integer}, record {blob} NOT NULL, PRIMARY KEY (run, number)
) {clustered};
CREATE TABLE turns (session {text}, number {integer}, turn {blob} NOT NULL, PRIMARY KEY (session, number));
CREATE TABLE state (scope {text}, key {text}, value {blob} NOT NULL, PRIMARY KEY (scope, key))
"""

CHANGES = {
    3: """
    CREATE TABLE deleted_runs (incarnation {text} PRIMARY KEY, created {real} NOT NULL);
    CREATE INDEX deleted_runs_by_age ON deleted_runs (created)
    """,
}


class Dialect(NamedTuple):
    """What one database writes for each word in braces."""

    text: str  # it must sort by bytes
    integer: str  # of 64 bits
    real: str  # of 64 bits
    blob: str
    clustered: str  # keeps a table's rows in its primary key's index, where that can be asked for

    def statements(self, script: str) -> list[str]:
        """The statements of `TABLES`, or of one of `CHANGES`, for this database."""
        return script.format_map(self._asdict()).split(";")


def changes_since(version: int, dialect: Dialect) -> list[str]:
    """The statements that bring a store of that format up to date."""
    return [each for later in range(version + 1, VERSION + 1) for each in dialect.statements(CHANGES[later])]


def require_readable(place: object, version: int) -> None:
    """Raise `StoreError` unless we can read a store of this format."""
    if version < FIRST_VERSION:
        raise StoreError(f"{place} has format {version}, which no release wrote. Give store= a new one.")
    if version > VERSION:
        raise StoreError(f"{place} has format {version}, and we read up to {VERSION}. Upgrade Elenco.")
