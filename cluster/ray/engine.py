"""Starts and stops a topology's Ray actors, and keeps packed hosts on the nodes that there are."""

import asyncio
import math
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import msgspec
import ray
from ray import cloudpickle
from ray._private.state import available_resources_per_node

from elenco.actors.errors import ClusterError, DefinitionError, ElencoError
from elenco.actors.kernel import stand_ins
from elenco.actors.kernel.directory import Directory
from elenco.actors.protocol.link import Transport, log
from elenco.actors.protocol.wire import SPAWNED
from elenco.actors.state.settings import Settings
from elenco.cluster.engines.engine import ActorInfo, Placement, state_name
from elenco.cluster.metrics.readings import Reading
from elenco.cluster.ray import packing, placement
from elenco.cluster.ray.fleet import Fleet
from elenco.cluster.ray.output import relay
from elenco.cluster.ray.pickling import Pickling
from elenco.cluster.ray.placement import HostPlan, Node
from elenco.cluster.ray.processes import Bundle, RayTransport, loading
from elenco.cluster.ray.session import session
from elenco.cluster.ray.shipping import Code

#: How often the cluster's nodes are looked at.
WATCH_INTERVAL = 1.0
#: How long a node gets no new host after one failed to start there.
SHUN_SECONDS = 30.0

_reading = msgspec.msgpack.Decoder(Reading).decode


class RayEngine:
    def __init__(
        self, directory: Directory, shards: Sequence[Settings], address: str | None, placement: Placement
    ) -> None:
        self._directory = directory
        self._shards = {state_name(settings.shard): settings for settings in shards}
        self._id = uuid.uuid4().hex
        self._address = address
        self._placement = placement
        self._packing: packing.Packing | None = None
        self._fleet = Fleet(f"elenco/{self._id}")
        self._planned_for: set[str] = set()
        self._failed: set[str] = set()
        self._shunned_until: dict[str, float] = {}
        self._thread: asyncio.Future[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._ready = False
        self._cleanup = ExitStack()

    async def start(self) -> Sequence[Transport]:
        if loading.is_set():
            raise DefinitionError("a module opens a runtime when it is imported")
        await self._on_thread(self._launch)
        while not self._ready:
            try:
                await self._require_ready(list(self._fleet.processes))
                self._ready = True
            except ClusterError:
                before = self._fleet.hosts
                if self._packing:  # a node may have left
                    await self._on_thread(self._repack)
                if self._fleet.hosts == before:
                    raise
        if self._packing:
            self._watcher = asyncio.create_task(self._follow_nodes())
        return [RayTransport(self._fleet.processes[name]) for name in self._shards]

    async def settle(self, seconds: float) -> None:
        await self._stop_changing()  # a new host would start steps
        await self._fleet.call("settle", self._fleet.hosts, seconds)

    async def stop(self) -> None:
        try:
            await self._stop_changing()
            if self._ready:
                listener = self._id if relay.active else None
                closed = await self._fleet.call("close", self._fleet.hosts, 5, listener)
                await self._fleet.call("close", self._shards, 5)
                if listener:
                    await asyncio.to_thread(relay.drain, listener, len(closed))
        finally:
            await asyncio.to_thread(self._cleanup.close)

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
        await asyncio.to_thread(ray.kill, self._fleet.processes[host], no_restart=False)

    async def _on_thread(self, change: Callable[[], None]) -> None:
        self._thread = asyncio.ensure_future(asyncio.to_thread(change))
        await asyncio.shield(self._thread)  # a thread cannot be cancelled, so `stop` waits for it

    async def _stop_changing(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if pending := [each for each in (self._watcher, self._thread) if each]:
            await asyncio.wait(pending)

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

    def _launch(self) -> None:
        definition = Pickling().pack(self._directory.root)
        substitute = cloudpickle.dumps(stand_ins.current.get())
        environment = session.acquire(self._address)
        self._cleanup.callback(session.release)
        plans = self._place()

        here = ray.get_runtime_context().get_node_id()
        self._cleanup.callback(self._fleet.disband)
        code = Code.collect(copy=environment is None)
        self._fleet.publish(Bundle(definition, substitute, code, here, environment))
        for name, settings in self._shards.items():
            self._fleet.start_state(name, settings, here)
        for plan in plans:
            self._fleet.start_host(plan, list(self._shards))

    def _place(self) -> list[HostPlan]:
        actors, nodes = self._directory.actors, _nodes()
        if self._placement == "packed" or (self._placement == "auto" and packing.is_crowded(actors, nodes)):
            self._packing = packing.Packing(actors)
        if self._placement == "auto":
            chosen, cores = "packed" if self._packing else "dedicated", sum(node.cores for node in nodes)
            log.info("placement is %s, for %d actors on %d CPUs", chosen, len(actors), cores)
        # Resources that a runtime has just given back take a moment to show as free.
        deadline = time.monotonic() + 3
        while True:
            self._planned_for = {node.id for node in nodes}
            try:
                return self._packing.plan(nodes) if self._packing else placement.plan(actors, nodes)
            except ClusterError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)
            nodes = _nodes()

    async def _follow_nodes(self) -> None:
        async with asyncio.TaskGroup() as starting:
            while True:
                await asyncio.sleep(WATCH_INTERVAL)
                before = self._fleet.hosts.keys()
                try:
                    await self._on_thread(self._repack)
                except Exception as error:  # Ray's head may be out of reach for a while
                    log.warning("hosts could not follow the cluster's nodes, and will try again: %s", error)
                if lost := list(before - self._fleet.hosts.keys()):
                    await self._fleet.call("lose", self._shards, 5, lost)
                for name in self._fleet.hosts.keys() - before:
                    starting.create_task(self._welcome(name))

    def _repack(self) -> None:
        assert self._packing
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        now = time.monotonic()
        for name, plan in self._fleet.hosts.items():
            if name in self._failed:
                self._shunned_until[plan.node] = now + SHUN_SECONDS
            if name in self._failed or (plan.packed and plan.node not in alive):
                self._fleet.remove_host(name)
                self._failed.discard(name)
                self._planned_for = set()
        usable = {node for node in alive if self._shunned_until.get(node, 0) <= now}
        if usable == self._planned_for:
            return
        nodes = [node for node in _nodes() if node.id in usable]
        for plan in self._packing.missing(list(self._fleet.hosts.values()), nodes):
            self._fleet.start_host(plan, list(self._shards))
        self._planned_for = usable
        log.info("the cluster now has %d nodes and %d hosts", len(alive), len(self._fleet.hosts))

    async def _welcome(self, name: str) -> None:
        try:
            await self._require_ready([name])
        except ElencoError as error:
            log.warning("a new host did not start, and its mailboxes go elsewhere: %s", error)
            self._failed.add(name)


def _nodes() -> list[Node]:
    free = available_resources_per_node()
    return [
        Node(
            node["NodeID"],
            dict.fromkeys(node["Resources"], 0.0) | free.get(node["NodeID"], {}),
            node["Labels"],
            math.ceil(node["Resources"].get("CPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
