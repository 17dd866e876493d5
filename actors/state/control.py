"""What the state actor does when a client starts, answers or cancels a run."""

import time
from contextlib import suppress

import msgspec

from elenco.actors.errors import Cancelled, NotFound, Overloaded, ReplayError, RequestError, SessionBusy
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import PauseAnswered, PauseOpened
from elenco.actors.protocol.runs import REPLAY_ERROR, UNFINISHED, Decision, Status
from elenco.actors.protocol.scopes import stored_scope
from elenco.actors.protocol.tenants import bare
from elenco.actors.state import history
from elenco.actors.state.run_state import RunState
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
        run_request = start.run_request
        if existing := self._store.run(run_request.run):
            if run_request.user is not None and existing.run_request.user != run_request.user:
                raise RequestError(
                    f"run {bare(run_request.run)!r} is not this user's. Choose another run_id."
                )
            return wire.Found(existing.run_request.session, existing.run_request.incarnation)
        user, deleted = self._store.before_adding(run_request)
        if deleted:  # this request is a repeat
            return wire.Found(run_request.session, run_request.incarnation)
        if run_request.history and history.already_has(self._store, run_request.session, run_request.history):
            run_request = msgspec.structs.replace(run_request, history=None)
        if user is not None:
            if run_request.user not in (None, user):
                raise RequestError(
                    f"session {bare(run_request.session)!r} is another user's. Choose another session_id."
                )
            run_request = msgspec.structs.replace(run_request, user=user)
        if self._runs.draining:
            raise Overloaded("this runtime is draining, and takes no new runs. Start it on another.")
        unfinished = self._store.unfinished_runs(run_request.session)
        if unfinished and start.on_busy == "reject":
            run, busy = unfinished[0]
            where = f"run {bare(run)!r} of session {bare(run_request.session)!r}"
            raise SessionBusy(f"{where} is {busy}. Wait for it, or cancel it.")
        if unfinished and start.on_busy == "interrupt":
            for run, _ in reversed(unfinished):  # the queue goes first, or the next in it would start
                self.steer(wire.Cancel(run, self._runs.load(run)[0].run_request.incarnation))
            unfinished = self._store.unfinished_runs(run_request.session)  # another runtime's takes a moment
        elif not unfinished and len(self._runs.running) >= self._settings.max_runs:
            raise Overloaded(
                f"{len(self._runs.running):,} runs are at work. Try again later, or raise max_runs."
            )
        ahead = len(unfinished)
        if ahead > MAX_QUEUED_PER_SESSION:
            raise Overloaded(
                f"session {bare(run_request.session)!r} has {ahead:,} runs waiting. Try again when some end."
            )
        status: Status = "queued" if ahead else "running"
        run_state = RunState(run_request, self._store.add_run(run_request, status))
        if run_state.number == 1:
            for key, value in start.initial_state.items():
                self._store.set_value(stored_scope("session", run_request.session), key, value)
        self._runs.announce(run_state, status, input=run_request.message if ahead else values.NOTHING)
        if not ahead:
            self._runs.drive(run_state)
        return wire.Found(run_request.session, run_request.incarnation)

    def steer(self, request: wire.Answer | wire.Cancel) -> wire.Response:
        run_state, elsewhere = self._runs.load(request.run, request.incarnation)
        if not (
            _needs(run_state, request) if isinstance(request, wire.Answer) else run_state.status in UNFINISHED
        ):
            return None
        if elsewhere:
            self._store.post(request.run, msgspec.msgpack.encode(request))
            return wire.Retry()
        if isinstance(request, wire.Cancel):
            self._runs.finish(run_state, "cancelled", _cancellation(run_state))
        else:
            pause = _pause_of(run_state, request)
            call = run_state.calls[pause.call]
            self._runs.append(
                run_state, PauseAnswered(*call.header(pause.position), request.value, None, pause.name)
            )
            if pause.kind == REPLAY_ERROR and not values.decode(request.value).approve:
                self._runs.finish(run_state, "failed", Failure.of(_given_up(pause), call.path))
            elif run_state.status == "paused":
                self._runs.activate(run_state)
        return None

    def expire_pauses(self) -> None:
        for run_state in self._runs.readable(self._store.due_runs()):
            for pause, deadline in run_state.deadlines().items():
                if deadline <= time.time():
                    self.steer(
                        wire.Answer(
                            run_state.run_request.run, pause, _EXPIRED, run_state.run_request.incarnation
                        )
                    )

    def collect_post(self) -> None:
        for data in self._store.collect_post():
            with suppress(RequestError):  # its sender keeps asking, and is told the same
                self.steer(_posted.decode(data))


def _pause_of(run_state: RunState, answer: wire.Answer) -> PauseOpened:
    pause = run_state.pauses.get(answer.pause.partition("-")[0])
    if pause is None or answer.pause not in (pause.id, pause.position):
        where = f"pause {answer.pause!r} of run {bare(answer.run)!r}"
        raise NotFound(f"there is no {where}. Take the id from the run's pauses.")
    return pause


def _needs(run_state: RunState, answer: wire.Answer) -> bool:
    """Whether the answer is new. Raises if it cannot be taken."""
    pause, where = _pause_of(run_state, answer), f"pause {answer.pause!r} of run {bare(answer.run)!r}"
    if earlier := run_state.answers.get(pause.position):
        if earlier.result().expired:
            raise RequestError(f"{where} has expired, and was declined.")
        if earlier.value != answer.value and earlier.result() != values.decode(answer.value):
            raise RequestError(f"{where} already has a different answer, which stands.")
        return False
    if run_state.status not in UNFINISHED or run_state.calls[pause.call].outcome:
        raise RequestError(f"{where} is no longer open: the work that asked has ended.")
    if pause.timeout and time.time() > pause.at + pause.timeout and answer.value != _EXPIRED:
        raise RequestError(f"{where} has expired, and is declined.")
    return True


def _cancellation(run_state: RunState) -> Failure:
    names = ", ".join(map(repr, run_state.tree.at_work()[:10]))
    doubt = f" {names} had begun, and may have acted or may still act." if names else ""
    return Failure.of(Cancelled(CANCELLED_CLEANLY + doubt))


def _given_up(pause: PauseOpened) -> ReplayError:
    return ReplayError(f"a person gave the run up, because {values.decode(pause.details)}")
