"""Each operation of a call is answered from the journal, or else performed and recorded.

`Journal.operate` is that protocol. Messages, steps, pauses, events and changes of state all go through it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeVar

from elenco.actors.errors import Declined, ElencoError, TimedOut
from elenco.actors.host.cursor import JournalCursor, Suspended, current_cursor, is_unwinding
from elenco.actors.host.logs import log_exception
from elenco.actors.host.permits import Permit
from elenco.actors.host.replay import STEERING, Replay, describe, wait_signature
from elenco.actors.host.replies import Replies
from elenco.actors.host.seat import Seat
from elenco.actors.host.services import HostServices
from elenco.actors.host.stopwatch import Stopwatch
from elenco.actors.host.timeouts import StepTimeout
from elenco.actors.host.writer import LINGER_SECONDS, LONG_LINGER_SECONDS, CallWriter
from elenco.actors.protocol import records, values, wire
from elenco.actors.protocol.failures import Failure, passes_on
from elenco.actors.protocol.masks import Mask
from elenco.actors.protocol.records import (
    CallEnded,
    CallSuspended,
    Record,
    Signature,
    StateChanged,
    StepEnded,
)
from elenco.actors.protocol.runs import REPLAY_ERROR, Decision, Takes
from elenco.actors.protocol.scopes import Scope, stored_scope
from elenco.actors.protocol.shards import shard_of

T = TypeVar("T")
R = TypeVar("R", bound=Record)
OnCrash = Literal["retry", "pause"]

_NO_DEADLINE = nullcontext()


@dataclass(slots=True)
class Step:
    """`Context.step` describes these fields."""

    kind: str
    name: str
    work: Callable[[], Awaitable[Any]]
    details: Any = None
    timeout: float | None = None
    on_crash: OnCrash = "retry"
    effect: bool = True
    cost: dict[str, int] | None = None


@dataclass(slots=True)
class Question:
    """`Context.pause` describes these fields."""

    kind: str
    name: str
    details: Any
    takes: Takes = "nothing"
    schema: Mapping[str, Any] | None = None
    timeout: float | None = None


class Journal:
    """One attempt's use of its call's journal."""

    def __init__(
        self,
        delivery: wire.Deliver,
        writer: CallWriter,
        services: HostServices,
        mailbox: str,
        seat: Seat,
    ) -> None:
        self.delivery = delivery
        self.writer = writer
        self.services = services
        self.seat = seat
        self.replies = Replies(writer, seat)
        self.loop = asyncio.get_running_loop()
        self.replay = Replay(delivery.journal)
        self.stopwatch = Stopwatch()
        self.notes = values.NOTHING
        #: Every task that has made an operation. They are cancelled with the attempt.
        self.tasks: set[asyncio.Task[Any]] = set()
        self.steps_in_flight: set[str] = set()
        self._mailbox = mailbox
        self._held_steps: list[str] = []
        self._failures_under: dict[str, set[str]] = {}  # their messages, by each position above theirs
        self._permit_waits: dict[str, float] = {}  # in seconds, by step
        self._usage_reports = self._annotations = 0

    def close(self) -> None:
        """End this attempt. Whatever its tasks still try to do has no effect."""
        self.writer.close()
        self.seat.close()
        for task in self.tasks:
            task.cancel()

    # The replay protocol

    async def operate(
        self,
        signature: Signature,
        outcome_type: type[R],
        perform: Callable[[str], Awaitable[R]],
        evidence: Sequence[bytes] = (),
    ) -> R:
        """Take the next position, and return the record of the operation's outcome, or raise its failure.

        `perform(position)` runs unless the journal has that outcome. It writes the operation's records and
        returns the last. If it raises, that is the outcome, and it is recorded here, together with
        what `perform` has put in `evidence` by then.
        """
        position, replay = self.cursor().next(), self.replay
        recorded = replay.signatures.get(position)
        if recorded != signature and (recorded or position in replay.lengths):
            self._park(position, describe(signature))
        if (failed := replay.find(records.OperationFailed, position)) and failed.failure:
            raise failed.failure.original()
        if (outcome := replay.find(outcome_type, position)) is None:
            try:
                outcome = await perform(position)
            except Exception as error:
                failure = Failure.of(error, self.delivery.path, with_state=True)
                failed = records.OperationFailed(
                    *self.writer.header(position), values.NOTHING, failure, signature, tuple(evidence)
                )
                if not isinstance(earlier := await self._record_failure(failed), outcome_type):
                    raise
                outcome = earlier
        if isinstance(outcome, CallEnded | StepEnded | StateChanged) and outcome.failure:
            above = position
            while not isinstance(outcome, StateChanged) and (above := above.rpartition(".")[0]):
                self._failures_under.setdefault(above, set()).add(outcome.failure.message)
            raise await self._with_actions(outcome.failure.error(), outcome)
        return outcome

    def count_failure(self, ended: CallEnded | StepEnded) -> None:
        """Tell the observer of a failure that began at this step or in the actor's own code."""
        if ended.failure is None or ended.status() == "cancelled":
            return
        if not passes_on(ended.failure.message, self._failures_under.get(ended.position, ())):
            kind, name = (ended.kind, ended.name) if isinstance(ended, StepEnded) else ("actor", "")
            self.services.observer.failure_began(self._mailbox, kind, name)

    def cursor(self) -> JournalCursor:
        cursor, task = current_cursor.get(), asyncio.current_task()
        if task is not None and cursor.task is not task:
            current_cursor.set(cursor := cursor.for_new_task())
            self.adopt(task)
            task.add_done_callback(cursor.read_suspension)
        return cursor

    def adopt(self, task: "asyncio.Task[Any]") -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def open_branches(self, count: int, needs: Sequence[Sequence[int]] = ()) -> str:
        """Take the next position for parallel work, whose branches are numbered under it."""
        position = self.cursor().next()
        if position in self.replay.signatures:
            self._park(position, "parallel work")
        if (recorded := self.replay.lengths.get(position, 0)) > count:
            self._park(f"{position}.{recorded}", "nothing")
        if any(needs) and not self.replay.find(records.BranchesOrdered, position):
            numbers = tuple(tuple(index + 1 for index in indexes) for indexes in needs)
            self.writer.write(records.BranchesOrdered(*self.writer.header(position), numbers))
        return position

    def should_run(self, kind: str, name: str, wanted: bool) -> bool:
        """Whether to make an optional operation next: as recorded or, past the journal's end, as `wanted`."""
        cursor = self.cursor()
        if cursor.operations >= self.replay.lengths.get(cursor.position, 0):
            return wanted
        recorded = self.replay.signatures.get(cursor.upcoming)
        return recorded is not None and recorded[1:] == (kind, name)

    async def replay_whole(self, cursor: JournalCursor, work: Awaitable[T]) -> T:
        """Await work that must make all the operations that the journal has under its cursor."""
        try:
            result = await work
        except Exception as error:
            if self._stopped_short(cursor):
                found = f"an error ({Failure.of(error).message:.200})"
                self._park(cursor.upcoming, found)
            raise
        if self._stopped_short(cursor):
            self._park(cursor.upcoming, "nothing")
        return result

    def failure_of(self, error: BaseException, culprit: str, task: "asyncio.Task[Any] | None") -> Failure:
        """What user code raised in a task, ready to record. Our own unwinding is raised again."""
        if is_unwinding(error, task):
            raise error
        if not isinstance(error, ElencoError):  # a model may work around it, and then nothing else would tell
            log_exception(f"{self.delivery.path}: {culprit} raised an exception", error)
        return Failure.of(error, self.delivery.path)

    async def _record_failure(self, failed: records.OperationFailed) -> Record | None:
        """Return the operation's success instead, if a delayed request of its own got there first."""
        if failed.signature[0] != "state":
            self.writer.write(failed)
            return None
        # Another attempt may find other state, so no one may act on this failure until it is stored.
        response = await self.writer.request(wire.Write(*self.writer.sender, failed))
        return response.record if isinstance(response, wire.Changed) else None

    def _stopped_short(self, cursor: JournalCursor) -> bool:
        return not cursor.pauses and cursor.operations < self.replay.lengths.get(cursor.position, 0)

    def _park(self, position: str, found: str) -> NoReturn:
        """Pause at a mismatch. Nothing is lost, so the run can go on once the code is restored."""
        if (pause := self.replay.open_replay_error()) is None:
            pause = f"{self.delivery.call}.replay{self.delivery.attempt}"
            details = (
                f"at position {position} the journal has {self.replay.describe(position)}, but the code now "
                f"has {found}. Restore the code that began this run, or move what varies into ctx.step()."
            )
            self.replay.add(self._open_pause(pause, Question(REPLAY_ERROR, "replay", details)))
        raise self.cursor().suspend([pause])

    async def _with_actions(self, error: ElencoError, outcome: Record) -> ElencoError:
        if isinstance(outcome, CallEnded | StepEnded) and not error.fatal:
            # What happened under a position that has ended never changes, so reading it needs no record.
            request = wire.ReadActions(*self.writer.sender, outcome.position)
            error.actions = values.decode((await self.writer.read(request, wire.Actions)).actions)
        return error

    # Messages and waits

    async def ask(self, path: str, make_request: Callable[[str], wire.Ask]) -> CallEnded:
        async def send(position: str) -> CallEnded:
            request = make_request(position)
            with self.stopwatch:
                reply = await self.replies.to_an_ask(request)
            if isinstance(reply, CallSuspended):
                raise self.cursor().suspend(list(reply.pauses))
            assert isinstance(reply, CallEnded)
            if reply.screened is not None:
                self.replay.screened_messages[request.record.message] = reply.screened
            return reply

        return await self.operate(("call", "", path), CallEnded, send)

    async def wait(
        self, signal: str | None, seconds: float | None, *, run: tuple[str, str] | None = None
    ) -> Any:
        """Sleep, or wait for a run's end, or for a signal, whose value is returned."""

        async def start(position: str) -> records.WaitEnded:
            record = records.WaitStarted(*self.writer.header(position), signal, seconds, run)
            begun = self.replay.find(records.WaitStarted, position)
            if begun is None or self.replay.was_withdrawn(begun):
                begun = record
            left = None if begun.seconds is None else max(0.0, begun.due - time.time())
            with self.stopwatch:
                reply = await self.replies.to_a_wait(
                    wire.Wait(*self.writer.sender, record), left, in_a_step=bool(self.cursor().step)
                )
            if isinstance(reply, CallSuspended):
                raise self.cursor().suspend(list(reply.pauses))
            assert isinstance(reply, records.WaitEnded)
            return reply

        position = self.cursor().upcoming
        try:
            ended = await self.operate(wait_signature(signal, run), records.WaitEnded, start)
            if self.cursor().parent:
                await self.replies.in_their_order(ended)
        except asyncio.CancelledError:
            if signal and not self.writer.closed:  # It may have taken a signal, which no one has read.
                self.writer.send(wire.Abandon(*self.writer.sender, position))
            raise
        if ended.status() == "cancelled":  # The code that gave it up, as the loser of a race, does so again.
            await self.loop.create_future()
        return ended.result()

    async def steering(self) -> list[Any]:
        """The messages that have come to join the conversation. Usually there are none, and no operation."""
        if not self.should_run("", STEERING[2], self.delivery.may_be_steered):
            return []

        async def take(position: str) -> records.SteeringTaken:
            self.delivery.may_be_steered = False
            record = records.SteeringTaken(*self.writer.header(position))
            steered = await self.writer.read(wire.TakeSteering(*self.writer.sender, record), wire.Steered)
            if steered.secrets:
                self.writer.mask = Mask([*steered.secrets.values(), *(self.delivery.secrets or {}).values()])
                self.delivery.secrets = steered.secrets
            return steered.record

        return list(map(values.decode, (await self.operate(STEERING, records.SteeringTaken, take)).messages))

    # Steps

    async def step(self, step: Step) -> Any:
        results: list[Any] = []  # holds a live result, which need not be decoded again

        async def perform(position: str) -> StepEnded:
            cursor, guarded = self.cursor(), self._ask_after_a_crash(step, position)
            details = values.encode(step.details, f"the input of {step.name!r}")
            header = self.writer.header(position)
            started = records.StepStarted(
                *header, step.kind, step.name, details, step.effect, step.cost, guarded
            )
            self.seat.step_began(position)
            try:
                await self.seat.take()
                await self._start_step(started)
                began = time.perf_counter()
                ended = await self._execute(step, position, results)
            except Suspended as suspended:
                raise cursor.suspend(suspended.pauses) from None
            finally:
                self.steps_in_flight.discard(position)
                self.seat.step_ended(position)
                self.replies.work_ended()
            # Flush now: until this record is stored, a crash or a cancel leaves the effect in doubt.
            self.writer.write(ended, within=0 if step.effect or guarded else LINGER_SECONDS)
            seconds, waited = time.perf_counter() - began, self._permit_waits.pop(position, None)
            self.services.observer.step_ended(self._mailbox, ended, seconds, waited)
            self.count_failure(ended)
            return ended

        ended = await self.operate(("step", step.kind, step.name), StepEnded, perform)
        return results[0] if results else ended.result()

    def has_a_step_at_work(self) -> bool:
        """A step is not at work while it waits for another actor, or for an inner step that is held."""
        waits = [*self._held_steps, *self.replies.positions]
        return any(not any(wait.startswith(f"{step}.") for wait in waits) for step in self.steps_in_flight)

    def spend(self, cursor: JournalCursor, counts: dict[str, int]) -> None:
        """Usage goes with the step's end if that comes at once. Otherwise a cancel would lose it."""
        unreported = cursor.usage
        assert unreported is not None
        for counter, amount in counts.items():
            unreported[counter] = unreported.get(counter, 0) + amount
        self.services.observer.spent(self._mailbox, counts)
        self.loop.call_soon(self._report_usage, cursor.position, unreported)

    def annotate(
        self, topic: str, data: bytes, shared: tuple[bytes, ...] = (), *, within: float = LONG_LINGER_SECONDS
    ) -> None:
        """Record something about the step that is at work, or outside any about the call."""
        record = records.StepAnnotated(*self._annotation_header(), topic, data, shared)
        self.writer.write(record, within=within)

    def announce(self, topic: str, value: Any, error: ElencoError | None = None) -> None:
        """Record an annotation that listeners get as an event, and so should not wait for."""
        data, failure = (
            values.encode_unbounded(value),
            Failure.of(error, self.delivery.path) if error else None,
        )
        record = records.StepAnnotated(*self._annotation_header(), topic, data, (), failure)
        self.writer.write(record, within=LINGER_SECONDS)
        if failure:
            self.services.observer.failure_began(self._mailbox, topic, "")

    def _annotation_header(self) -> tuple[str, str, int, float]:
        self._annotations += 1
        return self.writer.header(f"{_step_cursor().position}.a{self._annotations}")

    @asynccontextmanager
    async def permit(self, quota: wire.Quota, units: int, guess: int) -> AsyncIterator[Permit]:
        permits = self.services.permits[shard_of(quota.name, len(self.services.permits))]
        cursor, asked, granted = _step_cursor(), self.loop.time(), None
        try:
            async with permits.hold(quota, self.delivery, units, guess) as permit:
                granted = self.loop.time()
                # During the wait the budget may have gone, or this host may have been replaced.
                if self.delivery.limits.metered or not self.writer.link.holds_lease():
                    await self.writer.confirm(wire.Check(*self.writer.sender))
                self.seat.permits += 1
                try:
                    yield permit
                finally:
                    self.seat.permits -= 1
        finally:  # Reported at the end, it goes with the step's last record, and needs none of its own.
            if cursor.usage is not None and not self.writer.closed:
                waited = (self.loop.time() if granted is None else granted) - asked
                self._permit_waits[cursor.position] = self._permit_waits.get(cursor.position, 0) + waited
                self.spend(cursor, {"permit_wait_microseconds": round(waited * 10**6)})

    def _ask_after_a_crash(self, step: Step, position: str) -> bool:
        """Return whether the step is guarded. Once it has been, it stays so, whatever a deploy changes."""
        guarded = step.on_crash == "pause"
        if (earlier := self.replay.find(records.StepStarted, position)) is None:
            return guarded
        pause = f"{position}.crash{earlier.attempt}"
        guarded = guarded or earlier.guarded or pause in self.replay.signatures
        if guarded and self.replay.crashed_in(earlier):
            decision = self._answer_to(pause, Question("unknown_outcome", step.name, step.details)).result()
            if not decision.approve:
                fact = f"{step.name!r} was cut short by a crash, and may have acted."
                raise Declined(f"{fact} {decision.note}".strip())
        return guarded

    async def _start_step(self, started: records.StepStarted) -> None:
        """Return when the step may run, which is never on a host that is draining or has been replaced."""
        if self.services.holding_steps:
            self._held_steps.append(started.position)
            await self.loop.create_future()
        self.steps_in_flight.add(started.position)
        charged = started.usage and self.delivery.limits.budgeted
        if started.effect or charged or not self.writer.link.holds_lease():
            await self.writer.confirm(wire.Write(*self.writer.sender, started))
        else:
            self.writer.write(started, within=LINGER_SECONDS if self.delivery.stream else LONG_LINGER_SECONDS)

    async def _execute(self, step: Step, position: str, results: list[Any]) -> StepEnded:
        usage: dict[str, int] = {}
        value, failure, mask = values.NOTHING, None, self.writer.mask
        deadline = None if step.timeout is None else StepTimeout(step.timeout)
        cursor = JournalCursor(position, usage, step=step.name)
        try:
            async with deadline or _NO_DEADLINE:
                with cursor, self.stopwatch:
                    # A step that reaches outside may find less to do when it is tried again.
                    outside = step.effect or step.cost
                    result = await (step.work() if outside else self.replay_whole(cursor, step.work()))
            data = values.encode(result, what := f"the result of {step.name!r}")
            data = mask.over_bytes(data) if mask else data
            results.append(values.copy_of(data, what))  # the caller gets what a replay would read
            value = data
        except BaseException as error:
            if deadline and deadline.expired() and isinstance(error, TimeoutError):
                doubt = " It may have acted." if step.effect else ""
                error = TimedOut(deadline.obstacle or f"{step.name!r} took over {step.timeout} s.{doubt}")
            failure = self.failure_of(error, f"the {step.kind} {step.name!r}", cursor.task)
            failure = mask.over_a_failure(failure) if mask else failure
        ended = StepEnded(
            *self.writer.header(position), value, failure, step.kind, step.name, {**usage} or None
        )
        usage.clear()
        return ended

    def _report_usage(self, position: str, unreported: dict[str, int]) -> None:
        if unreported and not self.writer.closed:
            self._usage_reports += 1
            header = self.writer.header(f"{position}.u{self._usage_reports}")
            self.writer.write(records.UsageReported(*header, {**unreported}))
        elif unreported and self.delivery.limits.metered:  # or a cancel would be a way around a budget
            self.writer.link.send(wire.SpentLate(self.delivery.share.tenant, {**unreported}))
        unreported.clear()

    # State

    async def read_state(self, scope: Scope, key: str | None) -> wire.Values:
        """One value of a scope, or all of them, as they are now. Nothing is recorded."""
        stored = stored_scope(scope, self.delivery.session, self.delivery.user)
        return await self.writer.read(wire.ReadState(stored, key), wire.Values)

    async def change_state(self, record: StateChanged, expected: bytes | None) -> StateChanged | None:
        """Commit an operation, and return its record. None means that an update lost a race."""
        response = await self.writer.request(wire.Change(*self.writer.sender, record, expected))
        return response.record if isinstance(response, wire.Changed) else None

    # Pauses and events

    async def pause(self, question: Question) -> Decision:
        async def ask(position: str) -> records.PauseAnswered:
            return self._answer_to(position, question)

        answer = await self.operate(("pause", question.kind, question.name), records.PauseAnswered, ask)
        decision: Decision = answer.result()
        return decision

    async def emit(self, name: str, data: Any) -> None:
        async def write(position: str) -> records.EventEmitted:
            value = values.encode(data, f"the {name!r} event")
            self.writer.write(record := records.EventEmitted(*self.writer.header(position), name, value))
            return record

        await self.operate(("event", "", name), records.EventEmitted, write)

    def _answer_to(self, position: str, question: Question) -> records.PauseAnswered:
        """Until a person has answered, this suspends the call."""
        if answer := self.replay.find(records.PauseAnswered, position):
            return answer
        if position not in self.replay.signatures:
            self._open_pause(position, question)
        raise self.cursor().suspend([position])

    def _open_pause(self, position: str, question: Question) -> records.PauseOpened:
        details = values.encode(question.details, f"the details of the pause {question.name!r}")
        schema = values.encode(question.schema, f"the schema of the pause {question.name!r}")
        header, kind, name = self.writer.header(position), question.kind, question.name
        record = records.PauseOpened(*header, kind, name, details, question.takes, schema, question.timeout)
        self.writer.write(record)
        return record


def _step_cursor() -> JournalCursor:
    """The cursor of the step that is at work, also from a task that it has made."""
    cursor = current_cursor.get()
    while cursor.parent:
        cursor = cursor.parent
    return cursor
