"""A host owns mailboxes and runs one task for each message that they accept."""

import asyncio
import contextvars
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from elenco.actors.api.actor import Actor, Hosting
from elenco.actors.api.directory import Directory, Hooked
from elenco.actors.api.hooks import NO_HOOKS, HookChain
from elenco.actors.host import threads
from elenco.actors.host.activation import Activation
from elenco.actors.host.connection import ShardConnection
from elenco.actors.host.mailbox import Mailbox
from elenco.actors.host.start_limiter import StartLimiter
from elenco.actors.observer import Observer
from elenco.actors.protocol import wire
from elenco.actors.protocol.link import Transport

T = TypeVar("T")


class DefinitionCodec(Protocol):
    """Carries a definition that is not in the topology to another host."""

    def pack(self, actor: Actor) -> bytes: ...

    def unpack(self, data: bytes) -> Actor: ...


class Host:
    def __init__(
        self,
        name: str,
        directory: Directory,
        mailboxes: Iterable[str],
        *,
        transports: Sequence[Transport],
        codec: DefinitionCodec,
        observer: Observer,
        restarted: bool = False,
    ) -> None:
        self.name = name
        self.directory = directory
        self.codec = codec
        self.observer = observer
        #: Each message starts from a copy of these context variables.
        self.context = contextvars.copy_context()
        #: While this is set, no step starts.
        self.holding = False
        self.leaving = False
        self._connections = [
            ShardConnection(self, *shard, restarted=restarted) for shard in enumerate(transports)
        ]
        self.permits = self._connections[0].permits
        announcers, start_limiter = (
            [connection.announce_room for connection in self._connections],
            StartLimiter(),
        )
        self.mailboxes = {
            path: Mailbox(path, self._hosting(path, replicas), observer, announcers, start_limiter)
            for path, replicas in Counter(mailboxes).items()
        }
        self._resources: dict[Hashable, Any] = {}
        self._opening: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing = AsyncExitStack()

    async def open(self) -> None:
        await threads.call(self._warm_up)
        for connection in self._connections:
            connection.link.open()

    async def ready(self) -> None:
        for connection in self._connections:
            await connection.ready.wait()

    async def leave(self) -> None:
        """Take no more messages, and return when those that are here have been answered."""
        self.leaving = True
        await asyncio.gather(
            *(
                connection.link.request(wire.Leave(connection.link.connection))
                for connection in self._connections
            )
        )
        while self._activations():
            await asyncio.sleep(0.05)

    async def settle(self) -> None:
        """Start no more steps, and return when those in flight have ended."""
        self.holding = True
        while any(activation.in_a_step() for activation in self._activations()):
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        """Stop working. Unfinished calls stay in the journal, for the next host."""
        self.mailboxes = {}
        tasks = [task for activation in self._activations() for task in activation.tasks]
        for activation in reversed(self._activations()):
            activation.drop()
        await asyncio.gather(*(connection.link.close() for connection in self._connections))
        if tasks:
            await asyncio.wait(tasks, timeout=2)
        await self._closing.aclose()

    async def actor_for(self, delivery: wire.Deliver) -> tuple[Actor, HookChain]:
        """The actor, and the hooks that it inherits."""
        if delivery.definition is None:
            return self.directory.actors[delivery.path], self.directory.inherited_hooks[delivery.path]
        outsider: Hooked = await threads.call(self._unpack, delivery.definition)
        return outsider.actor, outsider.inherited_hooks

    async def resource(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if key not in self._resources:
            async with self._opening[key]:
                if key not in self._resources:
                    self._resources[key] = await self._closing.enter_async_context(opener())
        resource: T = self._resources[key]
        return resource

    def _activations(self) -> list[Activation]:
        return [
            activation for connection in self._connections for activation in connection.activations.values()
        ]

    def _hosting(self, path: str, replicas: int) -> Hosting:
        """Replicas on one host share a mailbox, which has the room of them all."""
        one = Hosting() if path == wire.SPAWNED else self.directory.actors[path].hosting
        return replace(one, concurrency=replicas * one.concurrency, mailbox_size=replicas * one.mailbox_size)

    def _warm_up(self) -> None:
        for path in self.mailboxes.keys() - {wire.SPAWNED}:
            self.directory.actors[path].warm_up()

    def _unpack(self, definition: bytes) -> Hooked:
        sent = self.codec.unpack(definition)
        outsider = sent if isinstance(sent, Hooked) else Hooked(sent, NO_HOOKS)
        outsider.actor.warm_up()
        return outsider
