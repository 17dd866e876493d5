"""Every query that the state actor makes. All of them run inside its one transaction at a time."""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import msgspec

from elenco.actors.errors import RequestError, StoreError
from elenco.actors.protocol.records import Record
from elenco.actors.protocol.runs import FORMAT, UNSETTLED, RunRequest, Status
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.shards import WHOLE, Shard, bucket_of
from elenco.actors.protocol.tenants import bare, tenant_of
from elenco.actors.protocol.wire import Turns
from elenco.actors.stores.queries import StoreQueries
from elenco.actors.stores.record_codec import decode_record, encode_record

#: A state actor that has not been seen for this many seconds is taken for dead, and loses its runs.
LEASE = 8.0
#: A session's state goes along with a result only up to this size.
SMALL_STATE_BYTES = 2**20

_ITS_RUNS = "SELECT 1 FROM runs WHERE status = 'running' AND owner = name"
_encode = msgspec.msgpack.Encoder().encode
_run_request = msgspec.msgpack.Decoder(RunRequest).decode


class Database(Protocol):
    """A connection to one kind of database.

    Statements are not translated. They are written in the SQL that SQLite and PostgreSQL share, with
    parameters as `$1`, `$2` and so on, which both read natively. Only the types of columns differ, and
    `schema.Dialect` lists those.
    """

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run one statement, and return its rows."""

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one statement for each row of parameters."""

    def transaction(self, shard: Shard = WHOLE) -> AbstractContextManager[None]:
        """Run alone in the shard's buckets, and commit durably or not at all.

        Raises StoreError for whatever goes wrong in the database. The commit may still have happened.
        """

    def lock_shared_state(self) -> None:
        """Until this transaction ends, be the only one to change the state that no shard owns."""

    def hold_presence(self, owner: str) -> None:
        """Show that this owner lives, until `close` or the end of this process, with no further work."""

    def is_present(self, owner: str) -> bool:
        """Whether some connection still holds this owner's presence."""

    def close(self) -> None:
        """Close the connection, and give up any presence that it holds."""


class StoredRun(NamedTuple):
    """A run's row in the store."""

    run_request: RunRequest
    number: int  # its place in its session
    status: Status
    owner: str | None


def first_turn_of(run_number: int) -> int:
    """Each run has two places in its session's history: for a chat that it was given, and for its turn."""
    return 2 * run_number - 1


class Store:
    """One owner's view of a database. Several owners can share it, and each running run has just one."""

    def __init__(self, database: Database, owner: str, shard: Shard = WHOLE) -> None:
        self.owner = owner
        self.appended = 0
        self._shard = shard
        self._ours = f"bucket % {shard.of:d} = {shard.number:d}"
        self.catalog = StoreQueries(database, self._flush, self._ours)
        self._database = database
        self._execute = database.execute
        self.lock_shared_state = database.lock_shared_state
        self._epoch = uuid.uuid4().hex
        self._renewed = 0.0
        self._records: list[tuple[str, int, bytes]] = []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all that the block does, with the records that it appended, or none of it."""
        self._records.clear()
        self.appended = 0
        with self._database.transaction(self._shard):
            yield
            self._flush()

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    # Ownership

    def registered(self) -> bool:
        """Whether this owner's name is in the store, as after a process that did not resign."""
        return bool(self._execute("SELECT 1 FROM owners WHERE name = $1", self.owner))

    def register(self, *, replace: bool) -> None:
        """Become the owner. With `replace`, an earlier process of this name can no longer write."""
        self._execute(
            "INSERT INTO owners VALUES ($1, $2, $3) ON CONFLICT (name) "
            "DO UPDATE SET epoch = excluded.epoch, seen = excluded.seen WHERE $4 OR owners.epoch = ''",
            *(self.owner, self._epoch, time.time(), replace),
        )

    def check_epoch(self) -> None:
        """Raise `StoreError` if our fencing token is no longer the owner's."""
        if not self._execute("SELECT 1 FROM owners WHERE name = $1 AND epoch = $2", self.owner, self._epoch):
            raise StoreError("this state actor was taken for dead, and another has its runs.")

    def renew(self) -> None:
        """Extend our lease, if enough of it has passed to be worth a write."""
        if (now := time.time()) - self._renewed > LEASE / 8:
            self._execute("UPDATE owners SET seen = $1 WHERE name = $2", now, self.owner)
            self._renewed = now

    def resign(self, owner: str) -> None:
        """Fence an owner off, and free its runs in our buckets. Its name stays while it has others."""
        self._execute("UPDATE owners SET epoch = '' WHERE name = $1", owner)
        self._execute(
            f"UPDATE runs SET owner = NULL WHERE status = 'running' AND owner = $1 AND {self._ours}", owner
        )
        self._execute(f"DELETE FROM owners WHERE name = $1 AND NOT EXISTS ({_ITS_RUNS})", owner)

    def dead_owners(self) -> list[str]:
        """The owners of runs in our buckets that have neither a lease nor presence."""
        rows = self._execute(
            f"SELECT name FROM owners WHERE seen < $1 AND name <> $2 "
            f"AND EXISTS ({_ITS_RUNS} AND {self._ours}) ORDER BY name",
            *(time.time() - LEASE, self.owner),
        )
        return [name for (name,) in rows if not self._database.is_present(name)]

    def owned_runs(self) -> list[str]:
        """The ids of the running runs that we own."""
        rows = self._execute("SELECT id FROM runs WHERE status = 'running' AND owner = $1", self.owner)
        return [run for (run,) in rows]

    def ownerless_runs(self, root: str) -> list[str]:
        """The ids of this root's running runs, in our buckets, that are free to adopt."""
        rows = self._execute(
            f"SELECT id FROM runs WHERE status = 'running' AND owner IS NULL AND root = $1 AND {self._ours}",
            root,
        )
        return [run for (run,) in rows]

    def count_orphans(self, root: str) -> int:
        """How many of this root's runs a runtime that opens now would resume."""
        owners = [None, *self.dead_owners()]
        rows = self._execute(
            "SELECT owner, count(*) FROM runs WHERE status = 'running' AND root = $1 GROUP BY owner", root
        )
        return sum(count for owner, count in rows if owner in owners)

    def due_runs(self) -> list[str]:
        """The ids of a batch of the runs in our buckets that have an expired pause."""
        rows = self._execute(f"SELECT id FROM runs WHERE due < $1 AND {self._ours} LIMIT 500", time.time())
        return [run for (run,) in rows]

    def post(self, run: str, request: bytes) -> None:
        """Leave a request for the owner of a run."""
        self._execute("INSERT INTO inbox VALUES ($1, $2) ON CONFLICT DO NOTHING", run, request)

    def collect_post(self) -> list[bytes]:
        """Take out of the inbox the requests for runs that we own, or that no one does."""
        rows = self._execute(
            f"DELETE FROM inbox WHERE EXISTS (SELECT 1 FROM runs WHERE id = inbox.run AND {self._ours} "
            "AND (owner IS NULL OR owner = $1)) RETURNING request",
            self.owner,
        )
        return [request for (request,) in rows]

    # Runs and sessions

    def run(self, run: str) -> StoredRun | None:
        """The run with this id, or None. Raises `RequestError` if a newer Elenco wrote it."""
        rows = self._execute('SELECT "order", number, status, owner FROM runs WHERE id = $1', run)
        for data, *rest in rows:
            if (run_request := _run_request(data)).format > FORMAT:
                raise RequestError(
                    f"run {bare(run)!r} has record format {run_request.format}. Upgrade Elenco to read it."
                )
            return StoredRun(run_request, *rest)
        return None

    def before_adding(self, run_request: RunRequest) -> tuple[str | None, bool]:
        """The user of the request's session, and whether this very run has been added and deleted already."""
        [(user, deleted)] = self._execute(
            'SELECT (SELECT "user" FROM sessions WHERE id = $1), '
            "EXISTS (SELECT 1 FROM deleted_runs WHERE incarnation = $2)",
            *(run_request.session, run_request.incarnation),
        )
        return user, bool(deleted)

    def add_run(self, run_request: RunRequest, status: Status) -> int:
        """Store a new run, and return its place in its session, counting from 1."""
        now, bucket = time.time(), bucket_of(run_request.session)
        [(number,)] = self._execute(
            "INSERT INTO sessions VALUES ($1, 1, $2, $3, $4) ON CONFLICT (id) DO UPDATE "
            'SET runs = sessions.runs + 1, updated = excluded.updated, "user" = excluded."user" '
            "RETURNING runs",
            *(run_request.session, now, bucket, run_request.user),
        )
        owner = self.owner if status == "running" else None
        self._execute(
            "INSERT INTO runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, $10, $11)",
            *(
                run_request.run,
                run_request.session,
                number,
                run_request.root,
                status,
                owner,
                now,
                now,
                _encode(run_request),
                bucket,
            ),
            tenant_of(run_request.run),
        )
        return int(number)

    def set_status(self, run: str, status: Status, *, owned: bool = False, due: float | None = None) -> None:
        """`due` is when the first of a paused run's pauses expires."""
        self._execute(
            "UPDATE runs SET status = $1, owner = $2, updated = $3, due = $4 WHERE id = $5",
            *(status, self.owner if owned else None, time.time(), due, run),
        )

    def unfinished_runs(self, session: str) -> list[tuple[str, Status]]:
        """The id and status of each run of the session that has not ended, oldest first."""
        return self._execute(
            "SELECT id, status FROM runs WHERE session = $1 AND status IN ('queued', 'running', 'paused') "
            "ORDER BY number",
            session,
        )

    def progress(self, run: str) -> tuple[RunRequest | None, int, bool]:
        """A run's request, how many records it has, and whether it is paused, over or deleted."""
        self._flush()
        for run_request, count, status in self._execute(
            'SELECT "order", (SELECT max(number) + 1 FROM journal WHERE run = runs.id), status '
            "FROM runs WHERE id = $1",
            run,
        ):
            return _run_request(run_request), count, status not in UNSETTLED
        return None, 0, True

    def append(self, run: str, number: int, record: Record) -> None:
        """Add a record to a run's journal. It is buffered, and written with the transaction's others."""
        self._records.append((run, number, encode_record(record)))
        self.appended += 1

    def journal(self, run: str, cursor: int = 0) -> list[Record]:
        """A run's records, from the one numbered `cursor` on."""
        self._flush()
        rows = self._execute(
            "SELECT record FROM journal WHERE run = $1 AND number >= $2 ORDER BY number", run, cursor
        )
        return [decode_record(data) for (data,) in rows]

    def add_turns(self, session: str, run_number: int, given: bytes | None, own: bytes) -> None:
        """Turns are in the order of their runs, although a queued run can end before the one ahead of it."""
        for number, turn in enumerate((given, own), first_turn_of(run_number)):
            if turn:
                self._execute("INSERT INTO turns VALUES ($1, $2, $3)", session, number, turn)

    def turns(self, session: str, before: int | None, most: int) -> Turns:
        """The latest turns, oldest first."""
        rows = self._execute(
            "SELECT number, turn FROM turns WHERE session = $1 AND number < $2 ORDER BY number DESC LIMIT $3",
            *(session, before or 2**62, most),
        )
        return Turns([turn for _, turn in reversed(rows)], rows[-1][0] if 0 < most == len(rows) else 0)

    # Shared state

    def values(self, scope: str, key: str | None = None) -> dict[str, bytes]:
        """The encoded values of a scope by key: all of them, or only that of `key`."""
        if key is None:
            return dict(self._execute("SELECT key, value FROM state WHERE scope = $1 ORDER BY key", scope))
        return dict(self._execute("SELECT key, value FROM state WHERE scope = $1 AND key = $2", scope, key))

    def small_state(self, session: str) -> dict[str, bytes] | None:
        """A session's state, or None if it is over `SMALL_STATE_BYTES`."""
        scope = stored_scope("session", session)
        rows = self._execute(
            "SELECT key, CASE WHEN (SELECT sum(length(value)) FROM state WHERE scope = $1) <= $2 "
            "THEN value END FROM state WHERE scope = $3 ORDER BY key",
            *(scope, SMALL_STATE_BYTES, scope),
        )
        return None if rows and rows[0][1] is None else dict(rows)

    def set_value(self, scope: str, key: str, value: bytes | None) -> None:
        """Store an encoded value. None deletes the key."""
        if value is None:
            self._execute("DELETE FROM state WHERE scope = $1 AND key = $2", scope, key)
        else:
            self._execute(
                "INSERT INTO state VALUES ($1, $2, $3) "
                "ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value",
                *(scope, key, value),
            )

    def _flush(self) -> None:
        if self._records:
            self._database.execute_many("INSERT INTO journal VALUES ($1, $2, $3)", self._records)
            self._records.clear()
