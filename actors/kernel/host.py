"""A host owns mailboxes and runs one task for each message that they accept."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Protocol, TypeVar

from elenco.actors.errors import ElencoError
from elenco.actors.kernel import threads
from elenco.actors.kernel.activation import Activation
from elenco.actors.kernel.actor import Actor, Hosting
from elenco.actors.kernel.directory import Directory
from elenco.actors.kernel.mailbox import Mailbox
from elenco.actors.observer import Observer
from elenco.actors.protocol import wire
from elenco.actors.protocol.link import Link, Transport, log

T = TypeVar("T")


class Courier(Protocol):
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
        transport: Transport,
        courier: Courier,
        observer: Observer,
        restarted: bool = False,
    ) -> None:
        self.name = name
        self.directory = directory
        self.courier = courier
        self.observer = observer
        self.link = Link(transport, self)
        self.ready = asyncio.Event()
        self._restarted = restarted
        self._mailboxes = {
            path: Mailbox(path, self._hosting(path), observer, self._room) for path in mailboxes
        }
        self._activations: dict[tuple[str, str], Activation] = {}
        self._resources: dict[Hashable, Any] = {}
        self._opening: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing = AsyncExitStack()

    async def open(self) -> None:
        await threads.call(self._warm_up)
        self.link.open()

    async def close(self) -> None:
        """Stop working. Unfinished calls stay in the journal, for the next host."""
        self._mailboxes = {}
        tasks = [task for activation in self._activations.values() for task in activation.tasks]
        for activation in reversed(list(self._activations.values())):
            activation.drop()
        await self.link.close()
        if tasks:
            await asyncio.wait(tasks, timeout=2)
        await self._closing.aclose()

    async def actor_for(self, delivery: wire.Deliver) -> Actor:
        if delivery.definition is None:
            return self.directory.actors[delivery.path]
        actor: Actor = await threads.call(self._unpack, delivery.definition)
        return actor

    async def resource(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if key not in self._resources:
            async with self._opening[key]:
                if key not in self._resources:
                    self._resources[key] = await self._closing.enter_async_context(opener())
        resource: T = self._resources[key]
        return resource

    def forget(self, activation: Activation) -> None:
        del self._activations[activation.delivery.run, activation.delivery.call]

    def greeting(self, connection: str) -> wire.Hello:
        room = {name: mailbox.reconnect() for name, mailbox in self._mailboxes.items()}
        working = [(*key, activation.delivery.attempt) for key, activation in self._activations.items()]
        return wire.Hello(connection, self.name, room, working, self._restarted)

    def connected(self) -> None:
        self._restarted = False
        self.ready.set()
        for activation in self._activations.values():
            activation.ask_again()

    def notice(self, notice: wire.Notice) -> None:
        assert not isinstance(notice, wire.News)
        activation = self._activations.get((notice.run, notice.call))
        match notice:
            case wire.Deliver():
                if activation:
                    activation.drop()
                if mailbox := self._mailboxes.get(wire.SPAWNED if notice.definition else notice.path):
                    activation = self._activations[notice.run, notice.call] = Activation(
                        self, mailbox, notice
                    )
                    mailbox.put(activation)
            case wire.Reply() if activation:
                activation.reply(notice.record)
            case wire.Drop() if activation and activation.delivery.attempt == notice.attempt:
                activation.drop()

    def unreachable(self, error: ElencoError) -> None:
        log.debug("%s keeps its work and waits for the state actor: %s", self.name, error)

    def _hosting(self, path: str) -> Hosting:
        return Hosting() if path == wire.SPAWNED else self.directory.actors[path].hosting

    def _room(self, mailbox: str, total: int) -> None:
        self.link.send(wire.Room(self.link.connection, mailbox, total))

    def _warm_up(self) -> None:
        for path in self._mailboxes.keys() - {wire.SPAWNED}:
            self.directory.actors[path].warm_up()

    def _unpack(self, definition: bytes) -> Actor:
        actor = self.courier.unpack(definition)
        actor.warm_up()
        return actor
