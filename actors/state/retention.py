"""What the state actor does to delete and prune."""

import time

from elenco.actors.errors import RequestError
from elenco.actors.protocol import wire
from elenco.actors.protocol.runs import UNFINISHED
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.tenants import bare
from elenco.actors.stores.store import Store

LONGEST_REST = 60.0


class Retention:
    def __init__(self, store: Store, retention: float | None) -> None:
        self._store = store
        self._catalog = store.catalog
        self._retention = retention
        self._next_pruning = 0.0

    def handle(self, request: wire.AdminRequest) -> wire.Response:
        match request:
            case wire.DeleteRun():
                stored = self._store.run(request.run)
                if stored and stored.run_request.incarnation == request.incarnation:
                    if stored.status in UNFINISHED:
                        raise RequestError(f"run {bare(request.run)!r} is {stored.status}. Cancel it first.")
                    self._catalog.delete_run(request.run)
            case wire.DeleteSession():
                for run, status in self._store.unfinished_runs(request.session):
                    raise RequestError(f"run {bare(run)!r} of that session is {status}. Cancel it first.")
                self._catalog.delete_session(request.session)
            case wire.DeleteUserState():
                self._store.lock_shared_state()
                self._catalog.delete_state(stored_scope("user", user=request.user))
            case wire.Prune():
                return wire.Pruned(*self._catalog.prune(request.before))
        return None

    def tick(self) -> None:
        now = time.time()
        if (
            self._retention
            and now >= self._next_pruning
            and not any(self._catalog.prune(now - self._retention))
        ):
            self._next_pruning = now + min(self._retention, LONGEST_REST)
