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
REPEAT_SECONDS = 600

#: Parts of a WHERE clause, each with its parameters.
Conditions = dict[str, tuple[object, ...]]


class Catalog:
    def __init__(self, database: "Database", flush: Callable[[], None], ours: str) -> None:
        self._ours = ours  # the condition that a row is in our shard
        self._execute = database.execute
        self._flush = flush

    def runs(self, query: ListRuns) -> list[RunInfo]:
        """Newest first. A page starts after a key, not at an offset, so new runs do not shift it."""
        given: Conditions = (
            {"session = ?": (query.session,)} if query.session else {"tenant = ?": (query.tenant,)}
        )
        if query.status:
            given["status = ?"] = (query.status,)
        if query.status not in (None, "completed"):
            given["status <> 'completed'"] = ()  # the index is used only if its condition is spelled out
        if query.after:
            given["(created, id) < (?, ?)"] = query.after
        rows = self._select(
            "id, session, root, status, created, updated FROM runs",
            given,
            "created DESC, id DESC",
            query.limit,
        )
        return [RunInfo(tenants.bare(run), tenants.bare(session), *rest) for run, session, *rest in rows]

    def sessions(self, query: ListSessions) -> list[SessionInfo]:
        first, end = tenants.bounds(query.tenant)
        given: Conditions = {"id > ?": (query.after,)} if query.after else {"id >= ?": (first,)}
        if end:
            given["id < ?"] = (end,)
        if query.user is not None:
            given['"user" = ?'] = (query.user,)
        return self._sessions(given, query.limit)

    def session(self, session: str) -> list[SessionInfo]:
        return self._sessions({"id = ?": (session,)}, 1)

    def has_runs_without(self, prefix: str) -> bool:
        return bool(self._execute("SELECT 1 FROM runs WHERE id NOT LIKE ? LIMIT 1", f"{prefix}%"))

    def _sessions(self, given: Conditions, limit: int) -> list[SessionInfo]:
        rows = self._select('id, runs, updated, "user" FROM sessions', given, "id", limit)
        return [
            SessionInfo(tenants.bare(id), runs, updated, user and tenants.bare(user))
            for id, runs, updated, user in rows
        ]

    def _select(self, what: str, given: Conditions, order: str, limit: int) -> list[Any]:
        return self._execute(
            f"SELECT {what} WHERE {' AND '.join(given)} ORDER BY {order} LIMIT ?",
            *(value for values in given.values() for value in values),
            limit,
        )

    def delete_run(self, run: str) -> None:
        self._flush()
        self._execute("DELETE FROM journal WHERE run = ?", run)
        self._execute("DELETE FROM inbox WHERE run = ?", run)
        for order, created in self._execute('DELETE FROM runs WHERE id = ? RETURNING "order", created', run):
            if (now := time.time()) < created + REPEAT_SECONDS:
                self._execute("DELETE FROM deleted_runs WHERE created < ?", now - REPEAT_SECONDS)
                self._execute(
                    "INSERT INTO deleted_runs VALUES (?, ?) ON CONFLICT DO NOTHING",
                    *(msgspec.msgpack.decode(order, type=RunRequest).incarnation, created),
                )

    def delete_session(self, session: str) -> None:
        for (run,) in self._execute("SELECT id FROM runs WHERE session = ?", session):
            self.delete_run(run)
        self._execute("DELETE FROM turns WHERE session = ?", session)
        self.delete_state(stored_scope("session", session))
        self.delete_state(stored_scope("private", session))
        self._execute("DELETE FROM sessions WHERE id = ?", session)

    def delete_state(self, scope: str) -> None:
        self._execute("DELETE FROM state WHERE scope = ?", scope)

    def prune(self, before: float) -> tuple[int, int]:
        """Delete a batch of the runs that ended before then, and of the old sessions left without runs."""
        runs = self._execute(
            f"SELECT id FROM runs WHERE created < ? AND updated < ? AND {self._ours} "
            "AND status NOT IN ('queued', 'running', 'paused') LIMIT ?",
            *(before, before, PRUNE_BATCH),
        )
        for (run,) in runs:
            self.delete_run(run)
        sessions = self._execute(
            f"SELECT id FROM sessions WHERE updated < ? AND {self._ours} "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE session = sessions.id) LIMIT ?",
            *(before, PRUNE_BATCH),
        )
        for (session,) in sessions:
            self.delete_session(session)
        return len(runs), len(sessions)
