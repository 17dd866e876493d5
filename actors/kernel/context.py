"""An actor's only way to act. Each act is journaled under its position, and answered from there on replay."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from elenco.actors.errors import (
    BadValue,
    Declined,
    DefinitionError,
    TimedOut,
    require_choice,
    require_count,
    require_seconds,
)
from elenco.actors.kernel import threads
from elenco.actors.kernel.actor import Actor, Worker, require_actors, require_name
from elenco.actors.kernel.directory import Directory
from elenco.actors.kernel.history import Turn
from elenco.actors.kernel.permits import Permit
from elenco.actors.kernel.state import State
from elenco.actors.kernel.strand import Strand, Suspended, current_strand
from elenco.actors.kernel.text import TextStream
from elenco.actors.kernel.threads import from_any_thread
from elenco.actors.protocol import tenants, values, wire
from elenco.actors.protocol.records import Act, Decision, Record
from elenco.actors.protocol.trace import Trace

if TYPE_CHECKING:
    from elenco.actors.kernel.activation import Activation

MAX_PARALLEL = 1_000
_NO_DEADLINE = nullcontext()
#: Listeners act on these, so only the runtime may send them.
_OWN_EVENTS = re.compile(
    r"run_.*|(actor|model|tool)_(started|finished|resumed)|text_(delta|reset)|pause|answer"
)

T = TypeVar("T")
OnCrash = Literal["retry", "pause"]
_ON_CRASH = get_args(OnCrash)


class Context:
    def __init__(self, activation: "Activation") -> None:
        self._activation = activation
        self._loop = activation.loop
        self.run_id = tenants.bare(activation.delivery.run)
        self.session_id = tenants.bare(activation.delivery.session)
        self.path = activation.delivery.path
        self.call = activation.delivery.call
        self.user_id = activation.delivery.user and tenants.bare(activation.delivery.user)
        self.limits = activation.delivery.limits
        self.state = State(activation, "session")

    @cached_property
    def user_state(self) -> State:
        """Shared by all sessions of the run's `user_id`."""
        return State(self._activation, "user")

    @cached_property
    def app_state(self) -> State:
        """Shared by all sessions of the run's tenant."""
        return State(self._activation, "app")

    @cached_property
    def history(self) -> list[Turn]:
        """Earlier turns, oldest first: the session's in the root, and elsewhere what `converse` passed."""
        return [Turn.decode(turn) for turn in self._activation.delivery.history or ()]

    @property
    def tenant(self) -> str | None:
        return tenants.tenant_of(self._activation.delivery.run) or None

    @property
    def traceparent(self) -> str:
        """The W3C header that puts another service's spans under the current tool call, step or message."""
        delivery, here = self._activation.delivery, f"{current_strand.get().position}."
        around = [step for step in list(self._activation.steps) if here.startswith(f"{step}.")]
        trace = Trace.of(delivery.run, delivery.accepted, delivery.traceparent)
        return trace.header(max(around, key=len, default=self.call))

    @property
    def idempotency_key(self) -> str:
        """Names the current tool call or step: the same on every retry, and different for every other."""
        delivery = self._activation.delivery  # with its time, since a deleted run's id can be used again
        name = f"{delivery.run}/{delivery.accepted!r}/{current_strand.get().position}"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    def remember(self, notes: Any) -> None:
        """Keep `notes` with this turn: for the session in the root, or for a parent that used `converse`."""
        if self._activation.delivery.history is not None:
            self._activation.notes = values.encode(notes, "this turn's history")

    @from_any_thread
    async def ask(self, actor: Actor | Worker | str, message: Any, *, quiet: bool = False) -> Any:
        """Send a message to an actor, or to a member by name, and return its answer or raise its error.

        With `quiet`, listeners get no events from it or from anything below it, except pauses.
        """
        return (await self._ask(actor, message, None, quiet)).outcome()

    @from_any_thread
    async def converse(
        self, actor: Actor | Worker | str, message: Any, history: Sequence[Turn], *, quiet: bool = False
    ) -> Turn:
        """Like `ask`, but the actor sees `history`, and its notes come back with its answer.

        The history is not stored, since a replay passes it again.
        """
        reply = await self._ask(actor, message, history, quiet)
        return Turn(message, reply.outcome(), values.decode(reply.notes))

    @from_any_thread
    async def spawn(self, definition: Actor, *, name: str | None = None) -> Worker:
        """Make a child that runs on whichever warm host is least busy, and ends with this message."""
        (definition,) = require_actors(self.path, [definition])
        directory = Directory(definition)
        directory.check()
        for key, seed in directory.initial_state().items():
            await self.state.update(key, lambda value: value, seed)
        worker = Worker(f"{self.path}/{require_name(name or definition.name)}", definition)
        await self.emit("spawn", worker.path)
        return worker

    @from_any_thread
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        timeout: float | None = None,
        on_crash: OnCrash = "retry",
        effect: bool = True,
        kind: str = "step",
        details: Any = None,
        cost: Mapping[str, int] | None = None,
    ) -> Any:
        """Run `function(*args)`, sync or async, and record its result or error so that it never runs again.

        A step with an `effect` on the world starts only once everything that led to it is in the store.
        `kind` and `details` describe it in events, and `cost` is charged to the run's limits first.
        """
        activation, strand = self._activation, self._activation.strand()
        require_seconds(self.path, "timeout", timeout)
        require_choice(self.path, "on_crash", on_crash, _ON_CRASH)
        if kind in ("actor", "pause"):
            raise DefinitionError(f"kind={kind!r} is the runtime's own. Choose another.", place=self.path)
        position = strand.next()
        earlier = activation.replay.expect(Act.BEGAN, position, require_name(kind), require_name(name))
        if ended := activation.replay.find(Act.ENDED, position):
            return ended.outcome()
        if earlier and on_crash == "pause" and activation.replay.crashed_in(earlier):
            decision = self._pause(f"{position}.crash{earlier.attempt}", "unknown_outcome", name, details)
            if not decision.approve:
                raise Declined(
                    f"{name!r} was cut short by a crash, and may have acted. {decision.note}".strip()
                )

        value = values.encode(details, f"the input of {name!r}")
        usage, guarded = cost and _counts(cost), on_crash == "pause"
        began = activation.record(
            Act.BEGAN, position, name=name, kind=kind, value=value, usage=usage, guarded=guarded
        )
        try:
            await activation.begin(began, durably=effect or bool(cost and self.limits.budgeted))
            started = time.perf_counter()
            ended, result = await self._perform(
                began, timeout, partial(threads.call, function, *args), effect
            )
        except Suspended as suspended:
            raise strand.suspend(suspended.pauses) from None
        finally:
            activation.steps.discard(position)
        activation.write(ended, urgent=guarded)  # lost to a crash, that end would need a person
        activation.host.observer.step_ended(activation.mailbox.name, ended, time.perf_counter() - started)
        return ended.outcome() if ended.fault else result

    async def gather(self, *branches: Awaitable[T], limit: int = MAX_PARALLEL) -> list[T]:
        """Run coroutines in parallel, `limit` at a time, and return their results in order.

        Every branch runs to its end, through its pauses. Then the first error, if any, is raised.
        """
        require_count(self.path, "limit", limit)
        parent = self._activation.strand()
        position = parent.next()
        self._activation.replay.expect_branches(position)
        self._activation.replay.expect_nothing(f"{position}.{len(branches) + 1}")
        places = asyncio.Semaphore(limit)

        async def run(number: int, branch: Awaitable[T]) -> tuple[T] | Exception | Suspended:
            try:
                async with places:
                    with Strand(f"{position}.{number}", parent.usage):
                        return (await branch,)  # boxed, since a result can itself be an exception
            except (Exception, Suspended) as error:
                return error

        runs = [run(number, branch) for number, branch in enumerate(branches, 1)]
        ends = [await runs[0]] if len(runs) == 1 else await asyncio.gather(*runs)
        errors = [end for end in ends if isinstance(end, Exception)]
        pauses = [pause for end in ends if isinstance(end, Suspended) for pause in end.pauses]
        if fatal := [error for error in errors if getattr(error, "fatal", False)]:
            raise fatal[0]
        if pauses:  # before errors: a caller that caught one would go on past a question still open
            raise parent.suspend(pauses)
        if errors:
            raise errors[0]
        return [end[0] for end in ends if isinstance(end, tuple)]

    @from_any_thread
    async def pause(
        self, name: str, details: Any = None, *, timeout: float | None = None, kind: str = "question"
    ) -> Decision:
        """Wait for a person. The run unwinds and holds no memory until `run.answer()` is called.

        After `timeout` seconds, or the runtime's `pause_timeout`, the pause is declined as expired.
        """
        require_seconds(self.path, "timeout", timeout)
        return self._pause(self._activation.strand().next(), kind, name, details, timeout)

    @from_any_thread
    async def emit(self, type: str, data: Any = None) -> None:
        """Add an event of your own to the run."""
        if _OWN_EVENTS.fullmatch(require_name(type)):
            raise DefinitionError(
                f"{type!r} events are the runtime's own. Choose another type.", place=self.path
            )
        activation, position = self._activation, self._activation.strand().next()
        if not activation.replay.expect(Act.EMITTED, position, "", type):
            value = values.encode(data, f"the {type!r} event")
            activation.write(activation.record(Act.EMITTED, position, name=type, value=value))

    def text_stream(self) -> TextStream | None:
        """Where to write text as it is produced, or None if the run was not started with `stream=True`."""
        return TextStream(self._activation) if self._activation.delivery.stream else None

    def spend(self, **usage: int) -> None:
        """Add to the usage of the current step: `input_tokens`, `output_tokens` and so on."""
        strand = current_strand.get()
        if strand.usage is None:
            raise DefinitionError("ctx.spend() works only inside a tool or a ctx.step().")
        if asyncio._get_running_loop() is self._loop:
            self._activation.spend(strand, _counts(usage))
        else:
            self._loop.call_soon_threadsafe(self._activation.spend, strand, _counts(usage))

    async def resource(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """A connection or client, opened once on this host, shared by its runs and closed with it."""
        return await self._activation.host.resource(key, opener)

    def permit(
        self, quota: wire.Quota, units: int = 0, guess: int = 0
    ) -> AbstractAsyncContextManager[Permit]:
        """Inside a step: wait for a share of a quota that holds across all hosts, and keep it for a block."""
        return self._activation.permit(quota, units, guess)

    async def _ask(
        self, actor: Actor | Worker | str, message: Any, history: Sequence[Turn] | None, quiet: bool
    ) -> Record:
        activation = self._activation
        path, outsider = activation.host.directory.address(self.path, activation.actor, actor)
        position = activation.strand().next()
        activation.replay.expect(Act.CALLED, position, "", path)
        reply = activation.replay.find(Act.RETURNED, position)
        if reply is None:
            value = values.encode(message, f"the message to {path}")
            record = activation.record(Act.CALLED, position, name=path, value=value, quiet=bool(quiet))
            definition = activation.host.courier.pack(outsider) if outsider else None
            turns = None if history is None else [turn.encode() for turn in history]
            reply = await activation.ask(wire.Ask(activation.delivery.run, record, definition, turns))
        if reply.act == Act.SUSPENDED:
            raise activation.strand().suspend(reply.outcome())
        return reply

    async def _perform(
        self, began: Record, timeout: float | None, work: Callable[[], Awaitable[Any]], effect: bool
    ) -> tuple[Record, Any]:
        """The step's end, and its result as a replay would read it."""
        usage: dict[str, int] = {}
        value, result, fault = values.NOTHING, None, None
        deadline = None if timeout is None else asyncio.timeout(timeout)
        try:
            async with deadline or _NO_DEADLINE:
                with Strand(began.position, usage) as strand, self._activation.stopwatch:
                    result = await work()
            if not effect:  # a tool that is tried again may well find less to do
                self._activation.replay.expect_nothing(strand.next())
            data = values.encode(result, what := f"the result of {began.name!r}")
            value, result = data, values.copy_of(data, what)
        except BaseException as error:
            late = deadline and deadline.expired() and isinstance(error, TimeoutError)
            fault = self._activation.fault(
                TimedOut(f"{began.name!r} took over {timeout} s.") if late else error
            )
        ended = self._activation.record(
            Act.ENDED,
            began.position,
            name=began.name,
            kind=began.kind,
            value=value,
            fault=fault,
            usage={**usage},
        )
        usage.clear()
        return ended, result

    def _pause(
        self, position: str, kind: str, name: str, details: Any, timeout: float | None = None
    ) -> Decision:
        activation = self._activation
        if not activation.replay.expect(Act.PAUSED, position, require_name(kind), require_name(name)):
            value = values.encode(details, f"the details of the pause {name!r}")
            record = activation.record(
                Act.PAUSED, position, name=name, kind=kind, value=value, timeout=timeout
            )
            activation.write(record)
        elif answer := activation.replay.find(Act.ANSWERED, position):
            decision: Decision = answer.outcome()
            return decision
        raise activation.strand().suspend([position])


def _counts(usage: Mapping[str, int]) -> dict[str, int]:
    for counter, amount in usage.items():
        if type(amount) is not int or not 0 <= amount < 2**53:
            raise BadValue(f"usage is counted in whole numbers of 0 or more, not {counter}={amount!r}.")
    return {require_name(counter): amount for counter, amount in usage.items()}
