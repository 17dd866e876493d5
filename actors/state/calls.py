"""What the state actor does with the records that hosts send."""

from collections.abc import Callable

from msgspec.structs import replace

from elenco.actors.errors import BadValue
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.faults import Fault
from elenco.actors.protocol.records import REPLAY_ERROR, Act
from elenco.actors.protocol.scopes import parts_of, stored_scope
from elenco.actors.state import operations
from elenco.actors.state.ledger import MAX_RECORDS, Call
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

    def write(self, write: wire.Write) -> wire.Response:
        ledger, record = self._runs.at_work(write.run, write.incarnation), write.record
        call = ledger.current(record.call, record.attempt) if ledger else None
        if call is None:
            return wire.Stale()
        if len(call.ledger.records) >= MAX_RECORDS:
            return self._stop(call, f"the most records that a run may have, {MAX_RECORDS:,}")
        match write:
            case wire.Ask():
                return self._ask(call, write)
            case wire.Change():
                return self._change(call, write)
            case wire.Return():
                self._return(call, write)
            case wire.Check():
                if limit := call.ledger.over_budget({}):
                    return self._stop(call, limit)
            case wire.ReadActions():
                return wire.Actions(values.encode(call.ledger.tree.actions_under(record.position)))
            case wire.Abandon():
                if child := call.children.get(record.position):
                    self._runs.abort(child, CANCELLED)
            case _ if not call.recorded(record):
                if (
                    record.act == Act.BEGAN
                    and record.usage
                    and (limit := call.ledger.over_budget(record.usage))
                ):
                    return self._stop(call, limit)
                # An expiry is a refusal, which would fail a run that only waits for its code to be restored.
                if record.act == Act.PAUSED and record.timeout is None and record.kind != REPLAY_ERROR:
                    record = replace(record, timeout=self._pause_timeout)
                self._runs.append(call.ledger, record)
        return None

    def _ask(self, call: Call, ask: wire.Ask) -> wire.Response:
        """An ask is repeated by every replay of its parent, and that is how recovery moves down the tree."""
        ledger, runs = call.ledger, self._runs
        if (child := ledger.calls.get(ask.record.position)) is None:
            if call.depth >= ledger.order.limits.depth:
                limit = f"Limits(depth={ledger.order.limits.depth})"
                return self._stop(call, limit, _chain_of(call, ask.record.name))
            runs.append(ledger, ask.record)
            child = ledger.calls[ask.record.position]
            child.ask = ask
            runs.dispatcher.dispatch(child)
        elif child.outcome or ledger.still_waits(child):
            runs.report(child)
        else:
            child.ask = ask
            self._revive(child)
        return None

    def _return(self, call: Call, returned: wire.Return) -> None:
        if returned.record.act == Act.RETURNED:
            self._runs.abort_descendants(call)
        self._runs.dispatcher.release(call)
        # The root's notes are stored once, with the session's history.
        record = returned.record if call.parent else replace(returned.record, notes=values.NOTHING)
        self._runs.append(call.ledger, record)
        self._runs.report(call, returned.record.notes)

    def _change(self, call: Call, change: wire.Change) -> wire.Response:
        record, order = change.record, call.ledger.order
        if done := call.recorded(record):
            return wire.Changed(done)
        whose, operation = parts_of(record.kind)
        scope = stored_scope(whose, order.session, order.user)
        if whose != "session":
            self._store.lock_shared_state()
        stored = self._store.values(scope, record.name).get(record.name)
        if operation == "update" and stored != change.expected:
            return wire.Again()
        try:
            value, result = operations.apply(operation, record.name, stored, record.value)
        except BadValue as error:
            record = replace(record, value=values.NOTHING, fault=Fault.of(error, call.path))
        else:
            record = replace(record, value=result)
            if value != stored:
                self._store.set_value(scope, record.name, value)
        self._runs.append(call.ledger, record)
        return wire.Changed(record)

    def _stop(self, call: Call, limit: str, culprits: str = "") -> wire.Response:
        self._runs.reach_limit(call.ledger, limit, call.path, culprits)
        return wire.Stale()


def _chain_of(call: Call | None, asked: str) -> str:
    """The last of the actors that asked one another, back to where they began to repeat."""
    names = [asked.rpartition("/")[2]]
    while call and len(names) == len(set(names)) and len(names) < 8:
        names.append(call.path.rpartition("/")[2])
        call = call.parent
    return f"Its last calls went {' -> '.join(reversed(names))}."
