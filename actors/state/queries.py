"""The requests that only read the store. They need no state actor."""

from elenco.actors.errors import NotFound
from elenco.actors.protocol import wire
from elenco.actors.protocol.tenants import bare
from elenco.actors.stores.store import Store, StoredRun


def answer(store: Store, query: wire.Query) -> wire.Response:
    match query:
        case wire.Find():
            run_request = find(store, query.run).run_request
            return wire.Found(run_request.session, run_request.incarnation)
        case wire.Read():
            session = find(store, query.run, query.incarnation).run_request.session
            return wire.Journal(store.journal(query.run), store.small_state(session))
        case wire.ReadState():
            return wire.Values(store.values(query.scope, query.key))
        case wire.ReadTurns():
            return store.turns(query.session, query.before, query.limit)
        case wire.ReadSession():
            if not (found := store.catalog.session(query.session)):
                raise NotFound(f"there is no session {bare(query.session)!r} in this store. Check its id.")
            return wire.Listing(sessions=found, turns=store.turns(query.session, None, query.turns).turns)
        case wire.ListRuns():
            return wire.Listing(runs=store.catalog.runs(query))
        case wire.ListSessions():
            return wire.Listing(sessions=store.catalog.sessions(query))


def find(store: Store, run: str, incarnation: str | None = None) -> StoredRun:
    if (stored := store.run(run)) is None:
        raise NotFound(
            f"there is no run {bare(run)!r} in this store. Check its id, the tenant and the store."
        )
    if incarnation not in (None, stored.run_request.incarnation):
        raise NotFound(f"run {bare(run)!r} has been deleted, and another has its id. Attach to that one.")
    return stored
