"""One attempt at one message: the task that runs `receive`, and its dealings with the state actor."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from elenco.actors.api.actor import Actor
from elenco.actors.api.context import Context
from elenco.actors.api.hooks import HookChain
from elenco.actors.api.responding import respond
from elenco.actors.errors import ElencoError
from elenco.actors.host.cursor import JournalCursor, Suspended, current_cursor
from elenco.actors.host.journal import Journal
from elenco.actors.host.logs import log_exception
from elenco.actors.host.mailbox import Mailbox
from elenco.actors.host.permits import Permit
from elenco.actors.host.stopwatch import Stopwatch
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.link import LEASE_VALID_SECONDS
from elenco.actors.protocol.records import Act, Record

if TYPE_CHECKING:
    from elenco.actors.host.connection import ShardConnection

W = TypeVar("W", bound=wire.Write)

#: The message that this task, or the thread that it waits for, works on.
current_delivery: ContextVar[wire.Deliver] = ContextVar("elenco_delivery")


class Activation:
    actor: Actor
    #: The model and tool hooks of the patterns around the actor.
    inherited_hooks: HookChain
    stopwatch: Stopwatch

    def __init__(self, connection: "ShardConnection", mailbox: Mailbox, delivery: wire.Deliver) -> None:
        self.connection = connection
        self.host = connection.host
        self.loop = asyncio.get_running_loop()
        self.mailbox = mailbox
        self.delivery = delivery
        self.journal = Journal(self)
        self.notes = values.NOTHING
        self.tasks: set[asyncio.Task[Any]] = set()
        self._asks: dict[str, tuple[wire.Ask, asyncio.Future[Record]]] = {}
        self.steps: set[str] = set()  # the positions of those in flight
        self._held: list[str] = []
        self._spendings = 0
        self.over = False

    def start(self) -> None:
        # A message often starts when another ends, and must not inherit that one's context variables.
        self.adopt(asyncio.create_task(self._run(), context=self.host.context.copy()))

    def adopt(self, task: "asyncio.Task[Any]") -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def drop(self) -> None:
        """End this attempt. Whatever its tasks still try to do has no effect."""
        if not self.over:
            self.over = True
            for task in self.tasks:
                task.cancel()
            self.connection.forget(self)
            self.mailbox.release(self)

    async def _run(self) -> None:
        delivery, self.stopwatch = self.delivery, Stopwatch()
        current_delivery.set(delivery)
        try:
            self.actor, self.inherited_hooks = await self.host.actor_for(delivery)
            ctx = Context(self)
            if ctx.hooks:
                self.write(self.record(Act.HOOKED, delivery.call, value=values.encode(ctx.hooks.counts())))
            with JournalCursor(delivery.call) as cursor:
                work = respond(self.actor, ctx, values.decode(delivery.message))
                output = await self.journal.replay_whole(cursor, work)
            value = values.encode(output, "the answer")
            record = self.record(Act.RETURNED, delivery.call, value=value, notes=self.notes)
        except Suspended as suspended:
            record = self.record(Act.SUSPENDED, delivery.call, value=await self._unwind(suspended))
        except BaseException as error:
            record = self.record(Act.RETURNED, delivery.call, failure=self.failure(error, "the actor"))
        self.send(self.addressed(wire.Return, record))
        self.host.observer.message_ended(self.mailbox.name, record, *self.stopwatch.read())
        self.drop()

    async def _unwind(self, suspended: Suspended) -> bytes:
        """Let other branches reach their own end or pause, so that no work in flight is thrown away."""
        others = await asyncio.gather(*(self.tasks - {asyncio.current_task()}), return_exceptions=True)
        pauses = [pause for end in (suspended, *others) if isinstance(end, Suspended) for pause in end.pauses]
        return values.encode(list(dict.fromkeys(pauses)))

    def failure(self, error: BaseException, culprit: str) -> Failure:
        """What user code raised, as a fault. Our own unwinding is raised again; `sys.exit()` is not."""
        task = asyncio.current_task()
        cancelled = isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling()
        if cancelled or isinstance(error, Suspended | GeneratorExit | KeyboardInterrupt):
            raise error
        if not isinstance(error, ElencoError):  # a model may work around it, and then nothing else would tell
            log_exception(f"{self.delivery.path}: {culprit} raised an exception", error)
        return Failure.of(error, self.delivery.path)

    def cursor(self) -> JournalCursor:
        cursor, task = current_cursor.get(), asyncio.current_task()
        if task is not None and cursor.task is not task:
            current_cursor.set(cursor := cursor.for_new_task())
            self.adopt(task)
        return cursor

    def record(self, act: Act, position: str, **fields: Any) -> Record:
        if self.over:
            raise asyncio.CancelledError
        return Record(act, position, self.delivery.call, self.delivery.attempt, time.time(), **fields)

    def addressed(self, kind: type[W], record: Record, **fields: Any) -> W:
        return kind(self.delivery.run, self.delivery.incarnation, record, **fields)

    def send(self, request: wire.Request, *, urgent: bool = True) -> None:
        self.connection.link.send(request, urgent=urgent)

    def write(self, record: Record, *, urgent: bool = False) -> None:
        self.send(self.addressed(wire.Write, record), urgent=urgent)

    async def request(self, request: wire.Request) -> wire.Response:
        """Wait for the store. If this attempt has been replaced, it ends here."""
        response = await self.connection.link.request(request)
        if isinstance(response, wire.Stale):
            self.drop()
            raise asyncio.CancelledError
        if isinstance(response, wire.Refused):
            raise response.failure.error()
        return response

    async def begin(self, began: Record, *, durably: bool) -> None:
        """Record the start of a step, and return when it may run: never, on a host that has been replaced."""
        if self.host.holding:
            self._held.append(began.position)
            await self.loop.create_future()
        self.steps.add(began.position)
        if durably or not self.connection.link.trusted():
            await self._confirm(self.addressed(wire.Write, began))
        else:
            self.write(began)

    @asynccontextmanager
    async def permit(self, quota: wire.Quota, units: int, guess: int) -> AsyncIterator[Permit]:
        async with self.host.permits.hold(quota, self.delivery.session, units, guess) as permit:
            # During the wait the budget may have gone, or this host may have been replaced.
            if self.delivery.limits.metered or not self.connection.link.trusted():
                await self._confirm(self.addressed(wire.Check, self.record(Act.BEGAN, self.delivery.call)))
            yield permit

    async def _confirm(self, write: wire.Write) -> None:
        """Return once the store has said, just now, that this attempt still stands."""
        loop, patience = self.loop, LEASE_VALID_SECONDS
        while True:
            sent = loop.time()
            await self.request(write)
            if loop.time() - sent < patience:  # an older answer may have been held up by a partition
                return
            patience *= 2  # or by overload, which must not stop all work

    def spend(self, cursor: JournalCursor, counts: dict[str, int]) -> None:
        """Usage goes with the step's end if that comes at once. Otherwise a cancel would lose it."""
        unreported = cursor.usage
        assert unreported is not None
        for counter, amount in counts.items():
            unreported[counter] = unreported.get(counter, 0) + amount
        self.host.observer.spent(self.mailbox.name, counts)
        self.loop.call_soon(self._report, cursor.position, unreported)

    def _report(self, position: str, unreported: dict[str, int]) -> None:
        if unreported and not self.over:
            self._spendings += 1
            self.write(self.record(Act.SPENT, f"{position}.u{self._spendings}", usage={**unreported}))
            unreported.clear()

    def in_a_step(self) -> bool:
        """Whether a step is at work, as opposed to waiting for a child or for a step that is held."""
        waits = [*self._held, *self._asks]
        return any(not any(wait.startswith(f"{step}.") for wait in waits) for step in self.steps)

    async def ask(self, ask: wire.Ask) -> Record:
        position = ask.record.position
        reply: asyncio.Future[Record] = self.loop.create_future()
        self._asks[position] = ask, reply
        self.send(ask)
        self.mailbox.release(self)
        try:
            with self.stopwatch:
                return await reply
        except asyncio.CancelledError:
            self.send(self.addressed(wire.Abandon, self.record(Act.RETURNED, position)))
            raise
        finally:
            del self._asks[position]
            if not self._asks and not self.over:
                self.mailbox.occupy(self)

    def reply(self, record: Record) -> None:
        # A reply that comes before its ask is replayed can be ignored: that ask will be answered again.
        if (waiting := self._asks.get(record.position)) and not waiting[1].done():
            waiting[1].set_result(record)

    def ask_again(self) -> None:
        for ask, _ in self._asks.values():
            self.send(ask)
