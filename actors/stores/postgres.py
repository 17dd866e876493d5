"""The shared store: one schema of a PostgreSQL database, with a lock for each bucket of sessions."""

import re
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from elenco.actors.errors import StoreError
from elenco.actors.protocol.shards import BUCKETS, WHOLE, Shard
from elenco.actors.stores.presence import keep_from_children
from elenco.actors.stores.schema import (
    APPLICATION_ID,
    FIRST_VERSION,
    TABLES,
    VERSION,
    Dialect,
    changes_since,
    require_readable,
)

CONNECT_SECONDS = 5
LOCK_SECONDS = 10.0
#: Shorter than a lease, so that an owner that freezes with the lock does not cost the others their runs.
IDLE_SECONDS = 5.0
SILENCE_SECONDS = 30.0

T = TypeVar("T")

_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# "C" sorts by bytes, as SQLite does.
_DIALECT = Dialect(
    text='TEXT COLLATE "C"', integer="BIGINT", real="DOUBLE PRECISION", blob="BYTEA", clustered=""
)
_SCHEMA = [
    *_DIALECT.statements(TABLES),
    'CREATE TABLE inbox (run TEXT COLLATE "C" NOT NULL, request BYTEA NOT NULL)',
    # A request can be larger than an index entry, so its hash is indexed.
    "CREATE UNIQUE INDEX inbox_once ON inbox (run, sha256(request))",
    "CREATE TABLE elenco_format (version BIGINT NOT NULL)",
    f"INSERT INTO elenco_format VALUES ({FIRST_VERSION})",
]


class _Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. A frozen one enforces no timeout, and its kernel keeps TCP alive."""

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        try:
            return super().wait(_with_silence_timeout(gen), *arguments, **options)
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError(f"the server was silent for {SILENCE_SECONDS:g} s") from None


class Postgres:
    """A `Database` in PostgreSQL. After a lost connection, the next transaction makes a new one."""

    def __init__(self, url: str, *, read_only: bool = False) -> None:
        self._read_only = read_only
        self._present: str | None = None
        self._parameters = _parse(url)
        user, host, port, name = (self._parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
        self._place = f"postgresql://{user}{user and '@'}{host}{port and ':'}{port}/{name}"
        self._retry_at = 0.0
        self._failure = ""
        self._closed = self._has_shared_state = False
        self._connect(create=not read_only)

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run one statement, and return its rows."""
        self._cursor.execute(statement, parameters, binary=True)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one statement for each row of parameters."""
        self._cursor.executemany(statement, rows)

    @contextmanager
    def transaction(self, shard: Shard = WHOLE) -> Iterator[None]:
        """Hold the advisory locks of the shard's buckets, so that other shards can commit meanwhile."""
        if self._closed:
            raise StoreError(f"the store {self._place} is closed. Open a new runtime on it.")
        if self._connection.closed:
            self._reconnect()
        self._has_shared_state = False
        with self._errors(), self._locked(shard):
            yield

    def lock_shared_state(self) -> None:
        """Until this transaction ends, hold the lock on user and app state."""
        if not self._has_shared_state:
            self.execute(f"SELECT {_lock(BUCKETS)} IS NULL")  # it comes after every bucket's
            self._has_shared_state = True

    def hold_presence(self, owner: str) -> None:
        """The lock lasts as long as the connection, which the server drops if this machine falls silent."""
        self._present = owner
        self._connection.execute(
            "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4; "
            "SET tcp_user_timeout = 8000"
        )
        self.execute("SELECT pg_advisory_lock_shared(hashtextextended($1, 0)) IS NULL", owner)
        keep_from_children(self._connection)

    def is_present(self, owner: str) -> bool:
        """Whether some connection still holds this owner's presence."""
        [(free,)] = self.execute("SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))", owner)
        return not free

    def close(self) -> None:
        """Close the connection, and give up any presence that it holds."""
        self._closed = True
        self._connection.close()

    def _reconnect(self) -> None:
        if (began := time.monotonic()) < self._retry_at:
            raise StoreError(self._failure)
        try:
            self._connect(create=False)
        except StoreError as error:
            # An attempt blocks the event loop, so leave the loop as much time as the attempt took.
            self._failure, self._retry_at = str(error), 2 * time.monotonic() - began
            raise

    def _connect(self, *, create: bool) -> None:
        with self._errors():
            self._connection = _Connection.connect(autocommit=True, **self._parameters)
            try:
                self._cursor = psycopg.RawCursor(self._connection)
                # Every other value of synchronous_commit syncs too, and is the administrator's choice.
                self._connection.execute(
                    f"SET lock_timeout = '{LOCK_SECONDS}s'; "
                    f"SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'; "
                    "SELECT set_config('synchronous_commit', 'on', false) "
                    "WHERE current_setting('synchronous_commit') = 'off'"
                )
                with self._locked(WHOLE):
                    self._prepare(create=create)
                    if self._present:
                        self.hold_presence(self._present)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, *, create: bool) -> None:
        # In a narrower encoding, one caller's id could fail everybody's transaction.
        [(encoding,)] = self.execute("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{self._place} has encoding {encoding}. Give store= a database in UTF8.")
        if not self.execute(
            "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'elenco_format'"
        ):
            if self._read_only:
                raise StoreError(
                    f"{self._place} holds no store of Elenco's. Check the database and the schema."
                )
            if not create:
                raise StoreError(f"{self._place} has lost its tables. Restore them, or open a new runtime.")
            try:
                self._connection.execute(";".join(_SCHEMA))
            except psycopg.errors.DuplicateTable as error:
                raise StoreError(
                    f"{self._place} holds another program's tables: {error.diag.message_primary}. "
                    "Give store= a database or a schema of its own."
                ) from None
        for (version,) in self.execute("SELECT version FROM elenco_format"):
            require_readable(self._place, version)
            if not self._read_only and (changes := changes_since(version, _DIALECT)):
                self._connection.execute(";".join(changes))
                self.execute("UPDATE elenco_format SET version = $1", VERSION)

    @contextmanager
    def _locked(self, shard: Shard) -> Iterator[None]:
        connection = self._connection
        try:
            connection.execute(_BEGIN_READING if self._read_only else _begin(shard), prepare=False)
            yield
            connection.commit()
        finally:
            if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    connection.rollback()
            if connection.info.transaction_status != TransactionStatus.IDLE:
                connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise StoreError(
                f"the store {self._place} stayed locked for {LOCK_SECONDS:g} s. Find the holder in pg_locks."
            ) from None
        except (psycopg.Error, UnicodeError) as error:
            fact = str(error).strip().partition("\n")[0].rstrip(".")  # later lines may quote stored values
            raise StoreError(
                f"the store {self._place} cannot be used: {fact}. Check the URL and its password, that the "
                "server is up and has free space, and that the user may create and write tables there."
            ) from None


def _begin(shard: Shard) -> str:
    """Every transaction takes its locks in rising order, so none can deadlock on them."""
    locks = shard.buckets()
    # At a stricter level, the snapshot would be taken before the locks, and miss their last holder's writes.
    return (
        "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE; "
        f"SELECT count({_lock('bucket')}) "
        f"FROM generate_series({locks.start}, {locks[-1]}, {locks.step}) AS bucket"
    )


def _lock(number: object) -> str:
    schema = "(SELECT oid::int FROM pg_namespace WHERE nspname = current_schema())"
    return f"pg_advisory_xact_lock({APPLICATION_ID} + {number}, {schema})"


def _parse(url: str) -> dict[str, Any]:
    # libpq would take part of a password with a bare @ or / for the host, and quote it in its errors.
    if re.fullmatch(r"\w+://([^@/?]*@)?[^@]*", url):
        with suppress(psycopg.Error, UnicodeError):  # these quote the URL too
            given = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
                defaults = {"connect_timeout": CONNECT_SECONDS, "fallback_application_name": "elenco"}
                return defaults | given | {"client_encoding": "UTF8"}
    raise StoreError(
        "store='postgresql://...' is not a valid URL. Write postgresql://user:password@host:port/database, "
        "with only libpq's parameters after a ?, and percent-encode any @, /, ?, & or % in a value."
    )


def _with_silence_timeout(steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
    """psycopg resumes `steps` several times a second, with what the socket is ready for, if anything."""
    heard, ready = time.monotonic(), None
    try:
        while True:
            if ready := (yield steps.send(ready)):
                heard = time.monotonic()
            elif time.monotonic() - heard > SILENCE_SECONDS:
                raise TimeoutError
    except StopIteration as end:
        result: T = end.value
        return result
