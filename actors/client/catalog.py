"""Reading state, listing, deleting and pruning, from the caller's side."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args

from elenco.actors.client.client import Client
from elenco.actors.errors import BadValue, RequestError, require_choice, require_count, require_seconds
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import Status, require_id
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.shards import shard_of

MAX_PAGE = 1_000

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    #: Pass this as `after=` for the next page. It is None on the last.
    next: str | None


class Catalog(ABC):
    """These calls cover the whole store, whichever topology made the runs."""

    @property
    @abstractmethod
    def _clients(self) -> list[Client]:
        """One for each shard. Any of them can read the whole store."""

    def _client(self, session: str) -> Client:
        return self._clients[shard_of(session, len(self._clients))]

    async def _session_of(self, run_id: str) -> str:
        found = await self._clients[0].request(wire.Find(require_id("run_id", run_id)))
        assert isinstance(found, wire.Found)
        return found.session

    async def state(self, session_id: str) -> dict[str, Any]:
        return await self._values(stored_scope("session", require_id("session_id", session_id)))

    async def user_state(self, user_id: str) -> dict[str, Any]:
        return await self._values(stored_scope("user", user=require_id("user_id", user_id)))

    async def app_state(self) -> dict[str, Any]:
        return await self._values(stored_scope("app"))

    async def runs(
        self,
        *,
        session_id: str | None = None,
        status: Status | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Page[wire.RunInfo]:
        """One page of runs, newest first."""
        if status is not None:
            require_choice("runs", "status", status, get_args(Status))
        session = None if session_id is None else require_id("session_id", session_id)
        runs = (
            await self._list(wire.ListRuns(session, status, _key(after) if after else None, _more(limit)))
        ).runs
        last = runs[limit - 1] if len(runs) > limit else None
        return Page(runs[:limit], f"{last.created!r}/{last.id}" if last else None)

    async def sessions(
        self, *, user_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Page[wire.SessionInfo]:
        """One page of sessions, in the order of their ids."""
        user = None if user_id is None else require_id("user_id", user_id)
        start = require_id("after", after) if after else ""
        sessions = (await self._list(wire.ListSessions(user, start, _more(limit)))).sessions
        return Page(sessions[:limit], sessions[limit - 1].id if len(sessions) > limit else None)

    async def delete_run(self, run_id: str) -> None:
        """Delete a run that has ended, with its journal. Its turn stays in the session's history."""
        await self._client(await self._session_of(run_id)).request(wire.DeleteRun(run_id))

    async def delete_session(self, session_id: str) -> None:
        """Delete a session whose runs have all ended, with those runs, its history and its state."""
        await self._client(require_id("session_id", session_id)).request(wire.DeleteSession(session_id))

    async def delete_user(self, user_id: str) -> None:
        """Delete a user's sessions, whose runs must all have ended, and then the user's state."""
        while sessions := (await self.sessions(user_id=require_id("user_id", user_id))).items:
            for session in sessions:
                await self.delete_session(session.id)
        await self._clients[0].request(wire.DeleteUserState(user_id))

    async def prune(self, *, older_than: float) -> int:
        """Delete the runs that ended over this many seconds ago, and the sessions that this leaves empty."""
        require_seconds("prune", "older_than", older_than or 0)
        before, total = time.time() - older_than, 0
        for client in self._clients:
            while (pruned := await client.request(wire.Prune(before))) != wire.Pruned(0, 0):
                assert isinstance(pruned, wire.Pruned)
                total += pruned.runs
        return total

    async def _values(self, scope: str) -> dict[str, Any]:
        response = await self._clients[0].request(wire.ReadState(scope))
        assert isinstance(response, wire.Values)
        return {key: values.decode(value) for key, value in response.values.items()}

    async def _list(self, request: wire.ListRuns | wire.ListSessions) -> wire.Listing:
        listing = await self._clients[0].request(request)
        assert isinstance(listing, wire.Listing)
        return listing


def _more(limit: int) -> int:
    """One past the limit shows whether there is another page."""
    require_count("a page", "limit", limit)
    if limit > MAX_PAGE:
        raise RequestError(f"limit={limit} is past the most, {MAX_PAGE}. Follow page.next for more.")
    return limit + 1


def _key(after: str) -> tuple[float, str]:
    created, _, run = str(after).partition("/")
    try:
        return float(created), require_id("the id in after=", run)
    except (ValueError, BadValue):
        raise RequestError(f"after={after!r:.80} is not from a page of runs. Pass page.next.") from None
