"""The life of runs and of their calls: every decision here becomes a record first."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from elenco.actors.errors import Cancelled, HostLost, LimitReached, RequestError
from elenco.actors.observer import Settled
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.faults import Fault
from elenco.actors.protocol.records import ROOT, Act, Record, Status
from elenco.actors.state import history, queries
from elenco.actors.state.connections import Dispatcher
from elenco.actors.state.followers import Followers
from elenco.actors.state.ledger import Call, Ledger
from elenco.actors.state.settings import Settings
from elenco.actors.stores.store import Store, first_turn_of

CANCELLED = Fault.of(Cancelled("cancelled before it answered."))


class Runs:
    def __init__(self, store: Store, settings: Settings) -> None:
        #: The runs that this state actor owns. Queued, paused and finished ones are only in the store.
        self.running: dict[str, Ledger] = {}
        self.dispatcher = Dispatcher(self._delivery, settings.max_restarts)
        self.followers = Followers(store, self.running)
        #: The runs that paused or ended in this transaction.
        self.settled: list[Settled] = []
        self.draining = False
        self._store = store
        self._settings = settings

    def at_work(self, run: str, incarnation: str) -> Ledger | None:
        ledger = self.running.get(run)
        return ledger if ledger and ledger.order.incarnation == incarnation else None

    def load(self, run: str, incarnation: str | None = None) -> tuple[Ledger, bool]:
        """A run's ledger, and whether another state actor owns it."""
        if (ledger := self.running.get(run)) and incarnation in (None, ledger.order.incarnation):
            return ledger, False
        stored = queries.find(self._store, run, incarnation)
        ledger = Ledger(stored.order, stored.number)
        for record in self._store.journal(run):
            ledger.apply(record)
        return ledger, stored.owner not in (None, self._store.owner)

    def readable(self, runs: Iterable[str]) -> Iterator[Ledger]:
        """Their ledgers. A run of a newer format is left to the runtime that started it."""
        for run in runs:
            try:
                ledger, _ = self.load(run)
            except RequestError:
                continue
            yield ledger

    def append(self, ledger: Ledger, record: Record) -> None:
        self._store.append(ledger.order.run, len(ledger.records), record)
        ledger.apply(record)
        self.followers.changed(ledger)

    def decide(self, call: Call, act: Act, position: str, **fields: Any) -> None:
        """Record something about a call that was decided here, not by its host."""
        self.append(call.ledger, Record(act, position, call.position, call.attempt, time.time(), **fields))

    def announce(self, ledger: Ledger, status: Status, **fields: Any) -> None:
        self.append(ledger, Record(Act.STATUS, ROOT, "", 0, time.time(), status, ledger.order.root, **fields))

    def activate(self, ledger: Ledger) -> None:
        """Set a run to work: here if it is of our topology, or else wherever that topology runs."""
        order = ledger.order
        ours = order.root == self._settings.root and not self.draining
        self._store.set_status(order.run, "running", owned=ours)
        if ledger.status != "running":
            self.announce(ledger, "running")
        if ours:
            self.drive(ledger)

    def drive(self, ledger: Ledger) -> None:
        order = ledger.order
        self.running[order.run] = ledger
        if root := ledger.calls.get(ROOT):
            self.resume(root, "answer" if root.suspension else "recovery")
        else:
            self.append(ledger, Record(Act.CALLED, ROOT, "", 0, time.time(), order.root, value=order.message))
            self.dispatcher.dispatch(ledger.calls[ROOT])

    def resume(self, call: Call, reason: str) -> None:
        """Hand a call out again. The new attempt number fences off whoever had it before."""
        record = Record(Act.RESUMED, call.position, call.position, call.attempt + 1, time.time(), reason)
        self.append(call.ledger, record)
        self.dispatcher.dispatch(call)

    def recover(self, call: Call, *, beside_a_child: bool) -> None:
        """Deal with a call whose host died. If a child of its was there too, the child is blamed first."""
        doubts = call.in_doubt() if call.crashes >= self._settings.max_restarts else []
        will_pause = any((each.call, each.attempt) == (call.position, call.attempt) for each in doubts)
        if call.crashes < self._settings.max_restarts or will_pause or beside_a_child:
            return self.resume(call, "crash")
        lost = HostLost(
            f"its host died {call.crashes + 1} times while it had this message. Look for a tool that "
            "crashes or exhausts the process, or raise Runtime(max_restarts=)."
        )
        if doubts:  # a parent would try again, and no one would be asked
            lost.message += f" {doubts[0].name!r} was cut short, and may have acted."
            return self.finish(call.ledger, "failed", Fault.of(lost, call.path))
        self.abort(call, Fault.of(lost, call.path))
        return self.report(call)

    def abort(self, call: Call, fault: Fault) -> None:
        """End a call and all below it from outside."""
        self.abort_descendants(call)
        self.dispatcher.withdraw(call)
        self.decide(call, Act.RETURNED, call.position, fault=fault)

    def abort_descendants(self, call: Call) -> None:
        for child in list(call.children.values()):
            self.abort(child, CANCELLED)

    def report(self, call: Call, notes: bytes = values.NOTHING) -> None:
        """Pass a call's outcome or suspension up: to its parent, or from the root to the run."""
        ledger, order, record = call.ledger, call.ledger.order, call.outcome or call.suspension
        assert record is not None
        if call.parent:
            self.dispatcher.tell(
                call.parent, wire.Reply(order.run, order.incarnation, call.parent.position, record)
            )
        elif record.fault:
            self.finish(ledger, record.status(), record.fault)
        elif call.outcome:
            history.add_completed_turn(self._store, ledger, record.value, notes)
            self.finish(ledger, "completed")
        elif ledger.still_waits(call):
            self.announce(ledger, "paused", value=record.value)
            self._store.set_status(order.run, "paused", due=min(ledger.deadlines().values(), default=None))
            self._settle(ledger, "paused")
            for each in self.running.pop(order.run).calls.values():
                self.dispatcher.withdraw(each)
        else:
            self.resume(call, "answer")

    def finish(self, ledger: Ledger, status: Status, fault: Fault | None = None) -> None:
        order = ledger.order
        if (root := ledger.calls.get(ROOT)) and not root.outcome:
            self.abort(root, CANCELLED)
        if status != "completed":
            history.add_unfinished_turn(self._store, ledger, status, fault)
        self.announce(ledger, status, fault=fault)
        self._store.set_status(order.run, status)
        self.running.pop(order.run, None)
        self._settle(ledger, status)
        ledger.calls.clear()  # calls point back at their ledger, and this frees both without the collector
        for run, waiting in self._store.unfinished_runs(order.session)[:1]:
            if waiting == "queued":
                self._store.set_status(run, "running")  # for any runtime to take, if this one cannot
                for following in self.readable([run]):
                    self.activate(following)

    def reach_limit(self, ledger: Ledger, limit: str, place: str, culprits: str = "") -> None:
        if not culprits and (busiest := ledger.busiest()):
            culprits = f"Model calls: {', '.join(f'{count} by {path}' for path, count in busiest)}."
        parts = f"the run reached {limit}.", culprits, "Raise that limit, or give the run less to do."
        error = LimitReached(" ".join(filter(None, parts)))
        self.finish(ledger, "limit_reached", Fault.of(error, place))

    def _settle(self, ledger: Ledger, status: Status) -> None:
        self.settled.append(
            Settled(ledger.order, status, ledger.seconds_at_work(time.time()), ledger.records)
        )

    def _delivery(self, call: Call) -> wire.Deliver:
        order, ask = call.ledger.order, call.ask
        turns, older_turns = (ask.history, 0) if ask else self._history(call.ledger)
        return wire.Deliver(
            run=order.run,
            incarnation=order.incarnation,
            session=order.session,
            user=order.user,
            call=call.position,
            attempt=call.attempt,
            path=call.path,
            message=call.message,
            journal=[record for record in call.journal.values() if record.act != Act.STREAMED],
            history=turns,
            older_turns=older_turns,
            definition=ask.definition if ask else None,
            stream=order.stream and not call.quiet and (ask is None or ask.stream),
            accepted=call.ledger.records[0].at,
            limits=order.limits,
            at=call.since,
            traceparent=order.traceparent,
        )

    def _history(self, ledger: Ledger) -> tuple[list[bytes], int]:
        order, page = ledger.order, wire.Turns([], 0)
        if ledger.number > 1:
            page = self._store.turns(
                order.session, first_turn_of(ledger.number), self._settings.history_turns
            )
        return [*page.turns, order.history] if order.history else page.turns, page.before
