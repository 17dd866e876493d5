"""What the state actor does with the records that hosts send."""

from collections.abc import Callable

from msgspec.structs import replace

from elenco.actors.errors import BadValue
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import (
    CallEnded,
    CallSuspended,
    OperationFailed,
    PauseOpened,
    Record,
    StateChanged,
    StepStarted,
)
from elenco.actors.protocol.runs import REPLAY_ERROR
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.state import operations
from elenco.actors.state.run_state import MAX_RECORDS, Call
from elenco.actors.state.runs import CANCELLED, Runs
from elenco.actors.stores.store import Store


class Calls:
    def __init__(
        self, runs: Runs, store: Store, revive: Callable[[Call], None], pause_timeout: float | None
    ) -> None:
        self._runs = runs
        self._store = store
        self._revive = revive
        self._pause_timeout = pause_timeout

    def handle(self, request: wire.FromCall) -> wire.Response:
        run_state = self._runs.at_work(request.run, request.incarnation)
        call = run_state.current(request.call, request.attempt) if run_state else None
        if call is None:
            return wire.Stale()
        if len(call.run_state.records) >= MAX_RECORDS:
            return self._stop(call, f"the most records that a run may have, {MAX_RECORDS:,}")
        match request:
            case wire.Write() if not call.recorded(request.record):
                return self._write(call, request.record)
            case wire.Ask():
                return self._ask(call, request)
            case wire.Change():
                return self._change(call, request)
            case wire.Return():
                self._return(call, request.record)
            case wire.Check():
                if limit := call.run_state.over_budget({}):
                    return self._stop(call, limit)
            case wire.ReadActions():
                return wire.Actions(
                    values.encode_unbounded(call.run_state.tree.actions_under(request.position))
                )
            case wire.Abandon():
                if child := call.children.get(request.position):
                    self._runs.abort(child, CANCELLED)
        return None

    def _write(self, call: Call, record: Record) -> wire.Response:
        match record:
            case OperationFailed() if isinstance(done := call.recorded(record, StateChanged), StateChanged):
                return wire.Changed(done)
            case StepStarted(usage=dict(cost)) if limit := call.run_state.over_budget(cost):
                return self._stop(call, limit)
            # An expiry is a refusal, which would fail a run that only waits for its code to be restored.
            case PauseOpened(timeout=None) if record.kind != REPLAY_ERROR:
                record = replace(record, timeout=self._pause_timeout)
        self._runs.append(call.run_state, record)
        return None

    def _ask(self, call: Call, ask: wire.Ask) -> wire.Response:
        """An ask is repeated by every replay of its parent, and that is how recovery moves down the tree."""
        run_state, runs = call.run_state, self._runs
        if (child := run_state.calls.get(ask.record.position)) is None:
            if call.depth >= run_state.run_request.limits.depth:
                limit = f"Limits(depth={run_state.run_request.limits.depth})"
                return self._stop(call, limit, _chain_of(call, ask.record.path))
            runs.append(run_state, ask.record)
            child = run_state.calls[ask.record.position]
            child.ask = ask
            runs.dispatcher.dispatch(child)
        elif child.outcome or run_state.still_waits(child):
            runs.report(child)
        else:
            child.ask = ask
            self._revive(child)
        return None

    def _return(self, call: Call, record: CallEnded | CallSuspended) -> None:
        notes = values.NOTHING
        if isinstance(record, CallEnded):
            self._runs.abort_descendants(call)
            if call.parent is None:  # the root's notes are stored once, with the session's history
                notes, record = record.notes, replace(record, notes=values.NOTHING)
        self._runs.dispatcher.release(call)
        self._runs.append(call.run_state, record)
        self._runs.report(call, notes)

    def _change(self, call: Call, change: wire.Change) -> wire.Response:
        record, run_request = change.record, call.run_state.run_request
        if isinstance(done := call.recorded(record), StateChanged):
            return wire.Changed(done)
        if call.recorded(record, OperationFailed):  # a delayed request, which its host has given up
            return wire.Retry()
        scope = stored_scope(record.scope, run_request.session, run_request.user)
        if record.scope in ("user", "app"):
            self._store.lock_shared_state()
        stored = self._store.values(scope, record.key).get(record.key)
        if record.operation == "update" and stored != change.expected:
            return wire.Retry()
        try:
            value, result = operations.apply(record.operation, record.key, stored, record.value)
        except BadValue as error:
            record = replace(record, value=values.NOTHING, failure=Failure.of(error, call.path))
        else:
            record = replace(record, value=result)
            if value != stored:
                self._store.set_value(scope, record.key, value)
        self._runs.append(call.run_state, record)
        return wire.Changed(record)

    def _stop(self, call: Call, limit: str, culprits: str = "") -> wire.Response:
        self._runs.reach_limit(call.run_state, limit, call.path, culprits)
        return wire.Stale()


def _chain_of(call: Call | None, asked: str) -> str:
    """The last of the actors that asked one another, back to where they began to repeat."""
    names = [asked.rpartition("/")[2]]
    while call and len(names) == len(set(names)) and len(names) < 8:
        names.append(call.path.rpartition("/")[2])
        call = call.parent
    return f"Its last calls went {' -> '.join(reversed(names))}."
