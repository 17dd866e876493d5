"""What the state actor does when a client starts, answers or cancels a run."""

import time
from contextlib import suppress

import msgspec

from elenco.actors.errors import Cancelled, NotFound, Overloaded, ReplayError, RequestError, SessionBusy
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.faults import Fault
from elenco.actors.protocol.records import REPLAY_ERROR, UNFINISHED, Act, Decision, Record, Status
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.tenants import bare
from elenco.actors.state import history
from elenco.actors.state.ledger import Ledger
from elenco.actors.state.runs import Runs
from elenco.actors.state.settings import MAX_QUEUED_PER_SESSION, Settings
from elenco.actors.stores.store import Store

CANCELLED_CLEANLY = "the run was cancelled."

_EXPIRED = values.encode(Decision(approve=False, note="No one answered in time.", expired=True))
_posted = msgspec.msgpack.Decoder(wire.Answer | wire.Cancel)


class Control:
    def __init__(self, runs: Runs, store: Store, settings: Settings) -> None:
        self._runs = runs
        self._store = store
        self._settings = settings

    def start(self, start: wire.Start) -> wire.Found:
        order = start.order
        if existing := self._store.run(order.run):
            if order.user is not None and existing.order.user != order.user:
                raise RequestError(f"run {bare(order.run)!r} is not this user's. Choose another run_id.")
            return wire.Found(existing.order.session, existing.order.incarnation)
        user, deleted = self._store.before_adding(order)
        if deleted:  # this request is a repeat
            return wire.Found(order.session, order.incarnation)
        if order.history and history.already_has(self._store, order.session, order.history):
            order = msgspec.structs.replace(order, history=None)
        if user is not None:
            if order.user not in (None, user):
                raise RequestError(
                    f"session {bare(order.session)!r} is another user's. Choose another session_id."
                )
            order = msgspec.structs.replace(order, user=user)
        if self._runs.draining:
            raise Overloaded("this runtime is draining, and takes no new runs. Start it on another.")
        unfinished = self._store.unfinished_runs(order.session)
        if unfinished and start.on_busy == "reject":
            run, busy = unfinished[0]
            raise SessionBusy(
                f"run {bare(run)!r} of session {bare(order.session)!r} is {busy}. Wait for it, or cancel it."
            )
        if unfinished and start.on_busy == "interrupt":
            for run, _ in reversed(unfinished):  # the queue goes first, or the next in it would start
                self.steer(wire.Cancel(run, self._runs.load(run)[0].order.incarnation))
            unfinished = self._store.unfinished_runs(order.session)  # another runtime's takes a moment
        elif not unfinished and len(self._runs.running) >= self._settings.max_runs:
            raise Overloaded(
                f"{len(self._runs.running):,} runs are at work. Try again later, or raise max_runs."
            )
        ahead = len(unfinished)
        if ahead > MAX_QUEUED_PER_SESSION:
            raise Overloaded(
                f"session {bare(order.session)!r} has {ahead:,} runs waiting. Try again when some end."
            )
        status: Status = "queued" if ahead else "running"
        ledger = Ledger(order, self._store.add_run(order, status))
        if ledger.number == 1:
            for key, value in start.initial_state.items():
                self._store.set_value(stored_scope("session", order.session), key, value)
        self._runs.announce(ledger, status, value=order.message if ahead else values.NOTHING)
        if not ahead:
            self._runs.drive(ledger)
        return wire.Found(order.session, order.incarnation)

    def steer(self, request: wire.Answer | wire.Cancel) -> wire.Response:
        ledger, elsewhere = self._runs.load(request.run, request.incarnation)
        if not (_needs(ledger, request) if isinstance(request, wire.Answer) else ledger.status in UNFINISHED):
            return None
        if elsewhere:
            self._store.post(request.run, msgspec.msgpack.encode(request))
            return wire.Again()
        if isinstance(request, wire.Cancel):
            self._runs.finish(ledger, "cancelled", _cancellation(ledger))
        else:
            pause = _pause_of(ledger, request)
            call = ledger.calls[pause.call]
            self._runs.decide(call, Act.ANSWERED, pause.position, name=pause.name, value=request.value)
            if pause.kind == REPLAY_ERROR and not values.decode(request.value).approve:
                self._runs.finish(ledger, "failed", Fault.of(_given_up(pause), call.path))
            elif ledger.status == "paused":
                self._runs.activate(ledger)
        return None

    def expire_pauses(self) -> None:
        for ledger in self._runs.readable(self._store.due_runs()):
            for pause, deadline in ledger.deadlines().items():
                if deadline <= time.time():
                    self.steer(wire.Answer(ledger.order.run, pause, _EXPIRED, ledger.order.incarnation))

    def collect_post(self) -> None:
        for data in self._store.collect_post():
            with suppress(RequestError):  # its sender keeps asking, and is told the same
                self.steer(_posted.decode(data))


def _pause_of(ledger: Ledger, answer: wire.Answer) -> Record:
    pause = ledger.pauses.get(answer.pause.partition("-")[0])
    if pause is None or answer.pause not in (pause.pause_id, pause.position):
        where = f"pause {answer.pause!r} of run {bare(answer.run)!r}"
        raise NotFound(f"there is no {where}. Take the id from the run's pauses.")
    return pause


def _needs(ledger: Ledger, answer: wire.Answer) -> bool:
    """Whether the answer is new. Raises if it cannot be taken."""
    pause, where = _pause_of(ledger, answer), f"pause {answer.pause!r} of run {bare(answer.run)!r}"
    if earlier := ledger.answers.get(pause.position):
        if earlier.outcome().expired:
            raise RequestError(f"{where} has expired, and was declined.")
        if earlier.value != answer.value and earlier.outcome() != values.decode(answer.value):
            raise RequestError(f"{where} already has a different answer, which stands.")
        return False
    if ledger.status not in UNFINISHED or ledger.calls[pause.call].outcome:
        raise RequestError(f"{where} is no longer open: the work that asked has ended.")
    if pause.timeout and time.time() > pause.at + pause.timeout and answer.value != _EXPIRED:
        raise RequestError(f"{where} has expired, and is declined.")
    return True


def _cancellation(ledger: Ledger) -> Fault:
    names = ", ".join(map(repr, ledger.tree.at_work()[:10]))
    doubt = f" {names} had begun, and may have acted or may still act." if names else ""
    return Fault.of(Cancelled(CANCELLED_CLEANLY + doubt))


def _given_up(pause: Record) -> ReplayError:
    return ReplayError(f"a person gave the run up, because {pause.outcome()}")
