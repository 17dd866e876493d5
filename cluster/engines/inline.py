"""The same kernel in the caller's process: one host, and no Ray."""

import os
from collections.abc import Iterable
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from prometheus_client import Metric

from elenco.actors.kernel.actor import Actor
from elenco.actors.kernel.directory import Directory
from elenco.actors.kernel.host import Host
from elenco.actors.protocol.link import Transport
from elenco.actors.protocol.wire import SPAWNED
from elenco.actors.state.service import StateActor
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.engines.engine import STATE, ActorInfo
from elenco.cluster.metrics.meter import Meter


class Lending:
    """A courier for hosts in one process, where a definition need not be copied."""

    def __init__(self) -> None:
        self._lent: WeakValueDictionary[bytes, Actor] = WeakValueDictionary()

    def pack(self, actor: Actor) -> bytes:
        self._lent[ticket := b"%d" % id(actor)] = actor  # its asker keeps it alive while it waits
        return ticket

    def unpack(self, data: bytes) -> Actor:
        return self._lent[data]


class InlineEngine:
    def __init__(self, directory: Directory, settings: Settings) -> None:
        self._directory = directory
        self._settings = settings
        self._meter = Meter("inline")
        self._stack = AsyncExitStack()

    async def start(self) -> Transport:
        self._stack.enter_context(self._meter.watching_loop())
        state = StateActor(self._settings, urls.connect(self._settings.store), self._meter)
        self._stack.callback(state.close)
        mailboxes = [*self._directory.actors, SPAWNED]
        host = Host(
            "inline", self._directory, mailboxes, transport=state, courier=Lending(), observer=self._meter
        )
        await host.open()
        self._stack.push_async_callback(host.close)
        return state

    async def stop(self) -> None:
        await self._stack.aclose()

    async def actors(self) -> list[ActorInfo]:
        actors = [ActorInfo(path, "actor", os.getpid(), "inline") for path in self._directory.actors]
        return [*actors, ActorInfo(STATE, "state", os.getpid(), "inline")]

    async def metrics(self) -> Iterable[Metric]:
        return self._meter.collect()
