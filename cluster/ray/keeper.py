"""Starts a runtime's processes, keeps its hosts on the right nodes, and stops them."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from elenco.actors.errors import ClusterError, ElencoError
from elenco.actors.protocol.link import log
from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.engines.engine import ActorInfo, Blueprint
from elenco.cluster.metrics.readings import Reading
from elenco.cluster.placement.planner import Planner
from elenco.cluster.placement.plans import HostPlan
from elenco.cluster.ray import nodes
from elenco.cluster.ray.fleet import Fleet

#: How often the cluster's nodes are looked at.
WATCH_INTERVAL = 1.0
#: How long an autoscaled runtime waits for its first node.
FIRST_NODE_SECONDS = 600.0
#: How long a host has to drain when its node is in no hurry.
UNHURRIED = 600.0
#: What is left of a node's last seconds for a drained host to close in.
MARGIN = 3.0

T = TypeVar("T")
_reading = msgspec.msgpack.Decoder(Reading).decode


class Keeper:
    """It runs in the program's process, or for a shared runtime in a Ray actor of its own."""

    def __init__(self, fleet: Fleet, blueprint: Blueprint) -> None:
        self._fleet = fleet
        self._blueprint = blueprint
        self._shards = list(blueprint.shards)
        self._planner = Planner(blueprint)
        self._threads: set[asyncio.Future[Any]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._sampled = -math.inf
        self._ready = False

    async def start(self) -> None:
        await self._on_thread(self._launch)
        deadline = time.monotonic() + FIRST_NODE_SECONDS
        while not self._ready:
            if self._blueprint.autoscale:
                await self._follow_load()
                await self._follow_nodes()
            if not self._fleet.hosts:
                if time.monotonic() > deadline:
                    raise ClusterError("no node with CPUs has joined the cluster. See `ray status`.")
                await asyncio.sleep(WATCH_INTERVAL)
                continue
            try:
                await self._require_ready(list(self._fleet.processes))
                self._ready = True
            except ClusterError:
                before = self._fleet.hosts
                await self._follow_nodes()  # one may have left
                if self._fleet.hosts == before:
                    raise
        self._watcher = asyncio.create_task(self._watch())

    async def take_over(self) -> None:
        """Carry on for a keeper that died."""
        await self._on_thread(self._fleet.adopt, self._shards)
        hosts = self._fleet.hosts
        self._planner.resume(list(hosts.values()))
        self._planner.leaving = {
            name for name, left in (await self._fleet.call("leaving", hosts, 10)).items() if left
        }
        self._ready = True
        self._watcher = asyncio.create_task(self._watch(self._planner.leaving.copy()))

    async def settle(self, seconds: float) -> None:
        await self._stop_changing()  # a new host would start steps
        await self._fleet.call("settle", self._fleet.hosts, seconds)

    async def close(self, listener: str | None = None) -> int:
        """Have every process close, and say how many hosts did. The fleet can then be disbanded."""
        await self._stop_changing()
        if self._sampled > -math.inf:
            with suppress(Exception):  # the head may have gone
                await asyncio.to_thread(nodes.request, self._fleet.name, 0, [])
        if not self._ready:
            return 0
        closed = await self._fleet.call("close", self._fleet.hosts, 5, listener)
        await self._fleet.call("close", self._shards, 5)
        return len(closed)

    async def actors(self) -> list[ActorInfo]:
        """The mailboxes and state actors that are up. A process that is restarting is left out."""
        hosts, up = self._fleet.hosts, await self._fleet.call("ready", self._fleet.processes, 10)
        return [
            ActorInfo(path, "actor", *up[name])
            for name, plan in hosts.items()
            if name in up
            for path in [each for each in plan.mailboxes if each != SPAWNED] or [SPAWNED]
        ] + [ActorInfo(name, "state", *up[name]) for name in self._shards if name in up]

    async def readings(self) -> list[Reading]:
        return [*map(_reading, (await self._fleet.call("reading", self._fleet.processes, 3)).values())]

    async def crash(self, host: str) -> None:
        await self._on_thread(self._fleet.restart, host)

    async def _on_thread(self, work: Callable[..., T], *arguments: object) -> T:
        thread = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
        self._threads.add(thread)
        thread.add_done_callback(self._threads.discard)
        return await asyncio.shield(thread)  # a thread cannot be cancelled, so `close` waits for it

    async def _stop_changing(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        if self._threads:
            await asyncio.wait(self._threads)

    def _launch(self) -> None:
        plans = self._planner.first(nodes.alive)
        for name, settings in self._blueprint.shards.items():
            self._fleet.start_state(name, settings)
        for plan in plans:
            self._fleet.start_host(plan, self._shards)

    async def _require_ready(self, names: Sequence[str]) -> None:
        seconds = 60 + 3 * len(names)
        try:
            started = await self._fleet.call("ready", names, seconds, strict=True)
        except ClusterError as error:
            raise ClusterError(
                "its process died while it started. Look for a module that crashes when it is imported, "
                "or a node that has left, or lacks memory or Elenco.",
                place=error.place,
            ) from error
        if late := [name for name in names if name not in started]:
            raise ClusterError(
                f"Ray did not start its process within {seconds} s. See `ray status`.", place=late[0]
            )

    async def _watch(self, leaving: Iterable[str] = ()) -> None:
        async with asyncio.TaskGroup() as chores:
            for name in leaving:
                chores.create_task(_logged(self._see_off(self._fleet.hosts[name], UNHURRIED)))
            while True:
                await asyncio.sleep(WATCH_INTERVAL)
                await _logged(self._follow_load())
                before = self._fleet.hosts.keys()
                for plan, seconds in await _logged(self._follow_nodes()) or ():
                    chores.create_task(_logged(self._see_off(plan, seconds)))
                for name in self._fleet.hosts.keys() - before:
                    chores.create_task(self._welcome(name))

    async def _follow_load(self) -> None:
        demand, now = self._planner.demand, time.monotonic()
        if demand and now - self._sampled >= demand.interval:
            self._sampled, before = now, (demand.cpus, demand.replicas)
            if self._ready:
                demand.observe(now, self._planner.staying(self._fleet.hosts), await self.readings())
            if before != (demand.cpus, demand.replicas):
                log.info("the load calls for %d CPUs, and these replicas: %s", demand.cpus, demand.replicas)
            await self._on_thread(nodes.request, self._fleet.name, demand.cpus, self._planner.bundles())

    async def _follow_nodes(self) -> list[tuple[HostPlan, float]]:
        """Remove and start hosts, and return those to drain, each with the seconds that it has."""
        alive, draining = await self._on_thread(lambda: (nodes.alive(), nodes.draining()))
        if lost := self._planner.lost(self._fleet.hosts, alive):
            for name in lost:
                await self._on_thread(self._fleet.remove_host, name)
            await self._fleet.call("lose", self._shards, 5, lost, True)
        # Ray may have restarted a host away from the node of its plan.
        found = await self._fleet.call("ready", self._fleet.hosts, 1) if draining else {}
        doomed = {name: draining[node] - MARGIN for name, (_, node) in found.items() if node in draining}
        usable = [node for node in alive if node.id not in draining]
        started, drained = self._planner.changes(self._fleet.hosts, usable, doomed)
        for plan in started:
            await self._on_thread(self._fleet.start_host, plan, self._shards)
        if lost or started or drained:
            log.info("on %d nodes, %d hosts start and %d drain", len(usable), len(started), len(drained))
        return [(plan, max(1, min(UNHURRIED, doomed.get(plan.name, math.inf)))) for plan in drained]

    async def _welcome(self, name: str) -> None:
        self._planner.starting.add(name)
        try:
            await self._require_ready([name])
        except ElencoError as error:
            log.warning("a new host did not start, and its mailboxes go elsewhere: %s", error)
            self._planner.failed.add(name)
        finally:
            self._planner.starting.discard(name)

    async def _see_off(self, plan: HostPlan, seconds: float) -> None:
        """Its messages get half the time to end, and its steps the rest. What is left is handed over."""
        try:
            # A host that Ray will move has no stand-in meanwhile, so it does not wait for its messages.
            await self._fleet.call("leave", [plan.name], seconds / 2 if plan.pinned else 0.5)
            await self._fleet.call("settle", [plan.name], seconds / 2)
            closed = await self._fleet.call("close", [plan.name], MARGIN, None)
            await self._fleet.call("lose", self._shards, 5, [plan.name], not closed)
            await self._on_thread(self._fleet.remove_host if plan.pinned else self._fleet.restart, plan.name)
        finally:
            self._planner.leaving.discard(plan.name)


async def _logged(chore: Awaitable[T]) -> T | None:
    try:
        return await chore
    except Exception as error:  # Ray's head may be out of reach for a while
        log.warning("hosts could not follow the cluster, and will try again: %s", error)
        return None
