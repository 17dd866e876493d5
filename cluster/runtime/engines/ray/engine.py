"""A runtime whose Ray actors are its program's own, and end with it."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import ExitStack

from elenco.actors.api.actor import Actor
from elenco.actors.protocol.channel import Transport
from elenco.cluster.runtime.engines.engine import ActorInfo, DeploymentSpec, Engine
from elenco.cluster.runtime.engines.ray.bundle import Bundle
from elenco.cluster.runtime.engines.ray.controller import Controller
from elenco.cluster.runtime.engines.ray.fleet import Fleet
from elenco.cluster.runtime.engines.ray.output import relay
from elenco.cluster.runtime.engines.ray.transport import transports
from elenco.cluster.runtime.metrics.readings import Reading


class RayEngine(Engine):
    def __init__(self, root: Actor, spec: DeploymentSpec, address: str | None) -> None:
        self._root = root
        self._spec = spec
        self._address = address
        self._id = uuid.uuid4().hex
        self._fleet = Fleet(f"elenco/{self._id}")
        self._controller = Controller(self._fleet, spec)
        self._joining: asyncio.Future[None] | None = None
        self._cleanup = ExitStack()

    async def start(self) -> Sequence[Transport]:
        self._joining = asyncio.ensure_future(asyncio.to_thread(self._join))
        await asyncio.shield(self._joining)  # a thread cannot be cancelled, so `stop` waits for it
        await self._controller.start()
        return transports(self._fleet.name, self._spec.shards)

    async def finish_steps(self, seconds: float) -> None:
        await self._controller.finish_steps(seconds)

    async def stop(self) -> None:
        try:
            if self._joining:
                await asyncio.wait([self._joining])
            listener = self._id if relay.active else None
            if (closed := await self._controller.close(listener)) and listener:
                await asyncio.to_thread(relay.drain, listener, closed)
        finally:
            await asyncio.to_thread(self._cleanup.close)

    async def actors(self) -> list[ActorInfo]:
        return await self._controller.actors()

    async def readings(self) -> list[Reading]:
        return await self._controller.readings() + ([self.meter.read()] if self.meter else [])

    async def crash(self, host: str) -> None:
        await self._controller.crash(host)

    def _join(self) -> None:
        bundle = self._cleanup.enter_context(Bundle.connected(self._root, self._spec, self._address))
        self._cleanup.callback(self._fleet.destroy)
        self._fleet.publish(bundle)
