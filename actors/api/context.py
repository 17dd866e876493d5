"""An actor's only way to act. Each act is journaled under its position, and answered from there on replay."""

import asyncio
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from elenco.actors.api.actor import Actor, Worker, require_actors, require_name
from elenco.actors.api.directory import Directory, Hooked
from elenco.actors.api.state import State
from elenco.actors.errors import (
    DefinitionError,
    require_choice,
    require_count,
    require_seconds,
)
from elenco.actors.host import threads
from elenco.actors.host.cursor import JournalCursor, Suspended, current_cursor
from elenco.actors.host.pauses import ask_a_person
from elenco.actors.host.permits import Permit
from elenco.actors.host.steps import OnCrash as OnCrash
from elenco.actors.host.steps import Step, counts_of
from elenco.actors.host.text_stream import TextStream
from elenco.actors.host.threads import from_any_thread
from elenco.actors.protocol import tenants, values, wire
from elenco.actors.protocol.records import REPLAY_ERROR, Act, Decision, Record, Takes
from elenco.actors.protocol.trace import Trace
from elenco.actors.protocol.turns import Turn

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation

MAX_PARALLEL = 1_000
#: Listeners act on these, so only the runtime may send them.
_OWN_EVENTS = re.compile(
    r"run_.*|(actor|model|tool)_(started|finished|resumed)|text_(delta|reset)|pause|answer"
)

T = TypeVar("T")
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
        #: The actor's own hooks, inside those of the patterns around it.
        self.hooks = activation.actor.guards.hooks.inside(activation.inherited_hooks)
        self._older_turns: list[Turn] = []
        self._older_turns_before = activation.delivery.older_turns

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

    async def longer_history(self, turns: int) -> list[Turn]:
        """In the root, `history` with the session's older turns before it: that many in all, or more."""
        missing = turns - len(self._older_turns) - len(self.history)
        if missing > 0 and (before := self._older_turns_before):
            # A session's earlier turns never change, so reading them needs no record.
            session = self._activation.delivery.session
            page = await self._activation.request(wire.ReadTurns(session, before, missing))
            assert isinstance(page, wire.Turns)
            if before == self._older_turns_before:  # or a parallel branch has read them meanwhile
                self._older_turns[:0], self._older_turns_before = map(Turn.decode, page.turns), page.before
            return await self.longer_history(turns)
        return self._older_turns + self.history

    @property
    def tenant(self) -> str | None:
        return tenants.tenant_of(self._activation.delivery.run) or None

    @property
    def traceparent(self) -> str:
        """The W3C header that puts another service's spans under the current tool call, step or message."""
        delivery, here = self._activation.delivery, f"{current_cursor.get().position}."
        around = [step for step in list(self._activation.steps) if here.startswith(f"{step}.")]
        trace = Trace.of(delivery.run, delivery.accepted, delivery.traceparent)
        return trace.header(max(around, key=len, default=self.call))

    @property
    def idempotency_key(self) -> str:
        """Names the current tool call or step: the same on every retry, and different for every other."""
        delivery = self._activation.delivery  # with its time, since a deleted run's id can be used again
        name = f"{delivery.run}/{delivery.accepted!r}/{current_cursor.get().position}"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    def screened_messages(self) -> list[tuple[Any, Any]]:
        """Each message sent from here that the receiver's hooks rewrote or refused, with what they left."""
        pairs = self._activation.journal.screened_messages.items()
        return [(values.decode(sent), values.decode(screened)) for sent, screened in pairs]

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
        screened = message if reply.screened is None else values.decode(reply.screened)
        return Turn(screened, reply.outcome(), values.decode(reply.notes))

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
        require_seconds(self.path, "timeout", timeout)
        require_choice(self.path, "on_crash", on_crash, _ON_CRASH)
        if kind in ("actor", "pause"):
            raise DefinitionError(f"kind={kind!r} is the runtime's own. Choose another.", place=self.path)
        work = partial(threads.call, function, *args)
        step = Step(require_name(name), require_name(kind), work, details, timeout, on_crash, effect, cost)
        return await step.run(self._activation)

    async def gather(self, *branches: Awaitable[T], limit: int = MAX_PARALLEL) -> list[T]:
        """Run coroutines in parallel, `limit` at a time, and return their results in order.

        Every branch runs to its end, through its pauses. Then the first error, if any, is raised.
        """
        require_count(self.path, "limit", limit)
        parent = self._activation.cursor()
        try:
            position = self._activation.journal.claim_branches(len(branches))
        except Suspended:
            for branch in filter(inspect.iscoroutine, branches):
                branch.close()
            raise
        places = asyncio.Semaphore(limit)

        async def run(number: int, branch: Awaitable[T]) -> tuple[T] | Exception | Suspended:
            try:
                async with places:
                    with JournalCursor(f"{position}.{number}", parent.usage):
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
        self,
        name: str,
        details: Any = None,
        *,
        timeout: float | None = None,
        kind: str = "question",
        takes: Takes = "value",
        schema: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Wait for a person. The run unwinds and holds no memory until `run.answer()` is called.

        After `timeout` seconds, or the runtime's `pause_timeout`, the pause is declined as expired.
        `takes` is what an answer may bring beside yes or no. Arguments are changes to `details`, and the
        result must fit the JSON `schema`.
        """
        require_seconds(self.path, "timeout", timeout)
        require_choice(self.path, "takes", takes, get_args(Takes))
        if kind == REPLAY_ERROR:
            raise DefinitionError(f"kind={kind!r} is the runtime's own. Choose another.", place=self.path)

        async def ask(position: str) -> Record:
            return ask_a_person(self._activation, position, kind, name, details, takes, schema, timeout)

        answer = await self._activation.journal.act(Act.PAUSED, require_name(kind), require_name(name), ask)
        decision: Decision = answer.outcome()
        return decision

    def should_run(self, kind: str, name: str, wanted: bool) -> bool:
        """Whether to make a step or a pause that a deploy may add or remove.

        Where the run has been before, the answer is whether it made that act there. Elsewhere it is `wanted`.
        """
        return self._activation.journal.should_run(kind, name, wanted)

    @from_any_thread
    async def emit(self, type: str, data: Any = None) -> None:
        """Add an event of your own to the run."""
        if _OWN_EVENTS.fullmatch(require_name(type)):
            raise DefinitionError(
                f"{type!r} events are the runtime's own. Choose another type.", place=self.path
            )
        activation = self._activation

        async def write(position: str) -> Record:
            value = values.encode(data, f"the {type!r} event")
            activation.write(record := activation.record(Act.EMITTED, position, name=type, value=value))
            return record

        await activation.journal.act(Act.EMITTED, "", type, write)

    def text_stream(self) -> TextStream | None:
        """Where to write text as it is produced, or None if the run was not started with `stream=True`."""
        return TextStream(self._activation) if self._activation.delivery.stream else None

    def spend(self, **usage: int) -> None:
        """Add to the usage of the current step: `input_tokens`, `output_tokens` and so on."""
        cursor = current_cursor.get()
        if cursor.usage is None:
            raise DefinitionError("ctx.spend() works only inside a tool or a ctx.step().")
        if asyncio._get_running_loop() is self._loop:
            self._activation.spend(cursor, counts_of(usage))
        else:
            self._loop.call_soon_threadsafe(self._activation.spend, cursor, counts_of(usage))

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
        activation, asker = self._activation, self._activation.actor
        path, outsider = activation.host.directory.address(self.path, asker, actor)
        if outsider and (inherited := asker.hooks_for_members(activation.inherited_hooks)):
            outsider = Hooked(outsider, inherited)

        async def send(position: str) -> Record:
            record = activation.record(
                Act.CALLED,
                position,
                name=path,
                value=values.encode(message, f"the message to {path}"),
                quiet=bool(quiet),
                continues=bool(history and history[-1].status == "running"),
            )
            # Without a model of its own, the asker answers with its members' text, which a hook may refuse.
            withheld = self.hooks.has("after_run") and not asker.has_model
            ask = activation.addressed(
                wire.Ask,
                record,
                definition=activation.host.codec.pack(outsider) if outsider else None,
                history=None if history is None else [turn.encode() for turn in history],
                stream=activation.delivery.stream and not withheld,
            )
            reply = await activation.ask(ask)
            if reply.act == Act.SUSPENDED:
                raise activation.cursor().suspend(reply.outcome())
            if reply.screened is not None:
                activation.journal.screened_messages[record.value] = reply.screened
            return reply

        return await activation.journal.act(Act.CALLED, "", path, send)
