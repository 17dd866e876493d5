"""Listing and deleting runs and sessions."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from elenco.actors.protocol import tenants
from elenco.actors.protocol.runs import RunRequest
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.wire import ListRuns, ListSessions, RunInfo, SessionInfo

if TYPE_CHECKING:
    from elenco.actors.stores.store import Database

#: How many runs or sessions one transaction prunes, so that runs at work never wait long behind it.
PRUNE_BATCH = 200
#: For this long after a run began, its start may arrive again, and must not bring a deleted run back.
TOMBSTONE_SECONDS = 600


class _Filter:
    """A WHERE clause that is built one condition at a time, with the parameters that it needs."""

    def __init__(self) -> None:
        self.conditions: list[str] = []
        self.parameters: list[object] = []

    def add(self, condition: str, *values: object) -> None:
        """Each `{}` in the condition becomes the placeholder of one value."""
        self.conditions.append(condition.format(*map(self.bind, values)))

    def bind(self, value: object) -> str:
        self.parameters.append(value)
        return f"${len(self.parameters)}"


class StoreQueries:
    """The queries over many runs or sessions. They run inside the transaction of their `Store`."""

    def __init__(self, database: "Database", flush: Callable[[], None], ours: str) -> None:
        self._ours = ours  # the condition that a row is in our shard
        self._execute = database.execute
        self._flush = flush

    def runs(self, query: ListRuns) -> list[RunInfo]:
        """Newest first. A page starts after a key, not at an offset, so new runs do not shift it."""
        where = _Filter()
        if query.session:
            where.add("session = {}", query.session)
        else:
            where.add("tenant = {}", query.tenant)
        if query.status:
            where.add("status = {}", query.status)
        if query.status not in (None, "completed"):
            where.add("status <> 'completed'")  # the index is used only if its condition is spelled out
        if query.after:
            where.add("(created, id) < ({}, {})", *query.after)
        rows = self._select(
            "id, session, root, status, created, updated FROM runs",
            where,
            "created DESC, id DESC",
            query.limit,
        )
        return [RunInfo(tenants.bare(run), tenants.bare(session), *rest) for run, session, *rest in rows]

    def sessions(self, query: ListSessions) -> list[SessionInfo]:
        """One page of a tenant's sessions, sorted by id."""
        first, end = tenants.bounds(query.tenant)
        where = _Filter()
        if query.after:
            where.add("id > {}", query.after)
        else:
            where.add("id >= {}", first)
        if end:
            where.add("id < {}", end)
        if query.user is not None:
            where.add('"user" = {}', query.user)
        return self._sessions(where, query.limit)

    def session(self, session: str) -> list[SessionInfo]:
        """The session with this id, or an empty list."""
        where = _Filter()
        where.add("id = {}", session)
        return self._sessions(where, 1)

    def has_runs_without(self, prefix: str) -> bool:
        """Whether any run's id does not begin with this prefix."""
        return bool(self._execute("SELECT 1 FROM runs WHERE id NOT LIKE $1 LIMIT 1", f"{prefix}%"))

    def _sessions(self, where: _Filter, limit: int) -> list[SessionInfo]:
        rows = self._select('id, runs, updated, "user" FROM sessions', where, "id", limit)
        return [
            SessionInfo(tenants.bare(id), runs, updated, user and tenants.bare(user))
            for id, runs, updated, user in rows
        ]

    def _select(self, what: str, where: _Filter, sorting: str, limit: int) -> list[Any]:
        conditions, most = " AND ".join(where.conditions), where.bind(limit)
        return self._execute(
            f"SELECT {what} WHERE {conditions} ORDER BY {sorting} LIMIT {most}", *where.parameters
        )

    def delete_run(self, run: str) -> None:
        """Delete a run and its journal. A recent run leaves a tombstone, in case its start is repeated."""
        self._flush()
        self._execute("DELETE FROM journal WHERE run = $1", run)
        self._execute("DELETE FROM inbox WHERE run = $1", run)
        for data, created in self._execute('DELETE FROM runs WHERE id = $1 RETURNING "order", created', run):
            if (now := time.time()) < created + TOMBSTONE_SECONDS:
                self._execute("DELETE FROM deleted_runs WHERE created < $1", now - TOMBSTONE_SECONDS)
                self._execute(
                    "INSERT INTO deleted_runs VALUES ($1, $2) ON CONFLICT DO NOTHING",
                    *(msgspec.msgpack.decode(data, type=RunRequest).incarnation, created),
                )

    def delete_session(self, session: str) -> None:
        """Delete a session with its runs, its history and its state."""
        for (run,) in self._execute("SELECT id FROM runs WHERE session = $1", session):
            self.delete_run(run)
        self._execute("DELETE FROM turns WHERE session = $1", session)
        self.delete_state(stored_scope("session", session))
        self.delete_state(stored_scope("private", session))
        self._execute("DELETE FROM sessions WHERE id = $1", session)

    def delete_state(self, scope: str) -> None:
        """Delete every key of one scope."""
        self._execute("DELETE FROM state WHERE scope = $1", scope)

    def prune(self, before: float) -> tuple[int, int]:
        """Delete a batch of the runs that ended before then, and of the old sessions left without runs."""
        runs = self._execute(
            f"SELECT id FROM runs WHERE created < $1 AND updated < $2 AND {self._ours} "
            "AND status NOT IN ('queued', 'running', 'paused') LIMIT $3",
            *(before, before, PRUNE_BATCH),
        )
        for (run,) in runs:
            self.delete_run(run)
        sessions = self._execute(
            f"SELECT id FROM sessions WHERE updated < $1 AND {self._ours} "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE session = sessions.id) LIMIT $2",
            *(before, PRUNE_BATCH),
        )
        for (session,) in sessions:
            self.delete_session(session)
        return len(runs), len(sessions)
