"""The life of runs and of their calls: every decision here becomes a record first."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from elenco.actors.errors import Cancelled, HostLost, LimitReached, RequestError
from elenco.actors.observer import Settled
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import (
    ROOT,
    CallEnded,
    CallResumed,
    CallStarted,
    Record,
    ResumeReason,
    RunStatus,
    TextStreamed,
)
from elenco.actors.protocol.runs import Status
from elenco.actors.state import history, queries
from elenco.actors.state.connections import Dispatcher
from elenco.actors.state.run_state import Call, RunState
from elenco.actors.state.settings import Settings
from elenco.actors.state.subscriptions import Subscriptions
from elenco.actors.stores.store import Store, first_turn_of

CANCELLED = Failure.of(Cancelled("cancelled before it answered."))


class Runs:
    def __init__(self, store: Store, settings: Settings) -> None:
        #: The runs that this state actor owns. Queued, paused and finished ones are only in the store.
        self.running: dict[str, RunState] = {}
        self.dispatcher = Dispatcher(self._delivery, settings.max_restarts)
        self.subscriptions = Subscriptions(store, self.running)
        #: The runs that paused or ended in this transaction.
        self.settled: list[Settled] = []
        self.draining = False
        self._store = store
        self._settings = settings

    def at_work(self, run: str, incarnation: str) -> RunState | None:
        run_state = self.running.get(run)
        return run_state if run_state and run_state.run_request.incarnation == incarnation else None

    def load(self, run: str, incarnation: str | None = None) -> tuple[RunState, bool]:
        """A run's state, and whether another state actor owns it."""
        if (run_state := self.running.get(run)) and incarnation in (None, run_state.run_request.incarnation):
            return run_state, False
        stored = queries.find(self._store, run, incarnation)
        run_state = RunState(stored.run_request, stored.number)
        for record in self._store.journal(run):
            run_state.apply(record)
        return run_state, stored.owner not in (None, self._store.owner)

    def readable(self, runs: Iterable[str]) -> Iterator[RunState]:
        """Their states. A run of a newer format is left to the runtime that started it."""
        for run in runs:
            try:
                run_state, _ = self.load(run)
            except RequestError:
                continue
            yield run_state

    def append(self, run_state: RunState, record: Record) -> None:
        self._store.append(run_state.run_request.run, len(run_state.records), record)
        run_state.apply(record)
        self.subscriptions.changed(run_state)

    def announce(self, run_state: RunState, status: Status, **fields: Any) -> None:
        root = run_state.run_request.root
        self.append(run_state, RunStatus(ROOT, "", 0, time.time(), status, root, **fields))

    def activate(self, run_state: RunState) -> None:
        """Set a run to work: here if it is of our topology, or else wherever that topology runs."""
        run_request = run_state.run_request
        ours = run_request.root == self._settings.root and not self.draining
        self._store.set_status(run_request.run, "running", owned=ours)
        if run_state.status != "running":
            self.announce(run_state, "running")
        if ours:
            self.drive(run_state)

    def drive(self, run_state: RunState) -> None:
        run_request = run_state.run_request
        self.running[run_request.run] = run_state
        if root := run_state.calls.get(ROOT):
            self.resume(root, "answer" if root.suspension else "recovery")
        else:
            started = CallStarted(ROOT, "", 0, time.time(), run_request.root, run_request.message)
            self.append(run_state, started)
            self.dispatcher.dispatch(run_state.calls[ROOT])

    def resume(self, call: Call, reason: ResumeReason) -> None:
        """Hand a call out again. The new attempt number fences off whoever had it before."""
        record = CallResumed(call.position, call.position, call.attempt + 1, time.time(), reason)
        self.append(call.run_state, record)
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
            return self.finish(call.run_state, "failed", Failure.of(lost, call.path))
        self.abort(call, Failure.of(lost, call.path))
        return self.report(call)

    def abort(self, call: Call, failure: Failure) -> None:
        """End a call and all below it from outside."""
        self.abort_descendants(call)
        self.dispatcher.withdraw(call)
        self.append(call.run_state, CallEnded(*call.header(call.position), values.NOTHING, failure))

    def abort_descendants(self, call: Call) -> None:
        for child in list(call.children.values()):
            self.abort(child, CANCELLED)

    def report(self, call: Call, notes: bytes = values.NOTHING) -> None:
        """Pass a call's outcome or suspension up: to its parent, or from the root to the run."""
        run_state, record = call.run_state, call.outcome or call.suspension
        run_request = run_state.run_request
        assert record is not None
        if call.parent:
            self.dispatcher.tell(
                call.parent,
                wire.Reply(run_request.run, run_request.incarnation, call.parent.position, record),
            )
        elif isinstance(record, CallEnded) and record.failure:
            self.finish(run_state, record.status(), record.failure)
        elif isinstance(record, CallEnded):
            history.add_completed_turn(self._store, run_state, record.value, notes)
            self.finish(run_state, "completed")
        elif run_state.still_waits(call):
            self.announce(run_state, "paused", pauses=record.pauses)
            self._store.set_status(
                run_request.run, "paused", due=min(run_state.deadlines().values(), default=None)
            )
            self._settle(run_state, "paused")
            for each in self.running.pop(run_request.run).calls.values():
                self.dispatcher.withdraw(each)
        else:
            self.resume(call, "answer")

    def finish(self, run_state: RunState, status: Status, failure: Failure | None = None) -> None:
        run_request = run_state.run_request
        if (root := run_state.calls.get(ROOT)) and not root.outcome:
            self.abort(root, CANCELLED)
        if status != "completed":
            history.add_unfinished_turn(self._store, run_state, status, failure)
        self.announce(run_state, status, failure=failure)
        self._store.set_status(run_request.run, status)
        self.running.pop(run_request.run, None)
        self._settle(run_state, status, failure)
        run_state.calls.clear()  # calls point back at their run, and this frees both without the collector
        self._start_next_in(run_request.session)

    def _start_next_in(self, session: str) -> None:
        unfinished = self._store.unfinished_runs(session)
        if unfinished and unfinished[0][1] == "queued":
            run = unfinished[0][0]
            self._store.set_status(run, "running")  # for any runtime to take, if this one cannot read it
            for run_state in self.readable([run]):
                self.activate(run_state)

    def reach_limit(self, run_state: RunState, limit: str, place: str, culprits: str = "") -> None:
        if not culprits and (busiest := run_state.busiest()):
            culprits = f"Model calls: {', '.join(f'{count} by {path}' for path, count in busiest)}."
        parts = f"the run reached {limit}.", culprits, "Raise that limit, or give the run less to do."
        error = LimitReached(" ".join(filter(None, parts)))
        self.finish(run_state, "limit_reached", Failure.of(error, place))

    def _settle(self, run_state: RunState, status: Status, failure: Failure | None = None) -> None:
        seconds = run_state.seconds_at_work(time.time())
        self.settled.append(Settled(run_state.run_request, status, seconds, run_state.records, failure))

    def _delivery(self, call: Call) -> wire.Deliver:
        run_request, ask = call.run_state.run_request, call.ask
        turns, older_turns = (ask.history, 0) if ask else self._history(call.run_state)
        return wire.Deliver(
            run=run_request.run,
            incarnation=run_request.incarnation,
            session=run_request.session,
            user=run_request.user,
            call=call.position,
            attempt=call.attempt,
            path=call.path,
            message=call.message,
            journal=[record for record in call.journal.values() if not isinstance(record, TextStreamed)],
            history=turns,
            older_turns=older_turns,
            definition=ask.definition if ask else None,
            attachment=ask.attachment if ask else values.NOTHING,
            stream=run_request.stream and not call.quiet and (ask is None or ask.stream),
            accepted=call.run_state.records[0].at,
            limits=run_request.limits,
            at=call.since,
            traceparent=run_request.traceparent,
        )

    def _history(self, run_state: RunState) -> tuple[list[bytes], int]:
        run_request, page = run_state.run_request, wire.Turns([], 0)
        if run_state.number > 1:
            page = self._store.turns(
                run_request.session, first_turn_of(run_state.number), self._settings.history_turns
            )
        return [*page.turns, run_request.history] if run_request.history else page.turns, page.before
