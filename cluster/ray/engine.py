"""Starts and stops a topology's Ray actors."""

import asyncio
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import msgspec
import ray
from ray import cloudpickle
from ray._private.state import available_resources_per_node
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from elenco.actors.errors import ClusterError, DefinitionError
from elenco.actors.kernel import stand_ins
from elenco.actors.kernel.directory import Directory
from elenco.actors.protocol.link import Transport
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.engines.engine import ActorInfo, state_name
from elenco.cluster.metrics.readings import Reading
from elenco.cluster.ray import placement
from elenco.cluster.ray.output import relay
from elenco.cluster.ray.pickling import Pickling
from elenco.cluster.ray.placement import HostPlan, Node
from elenco.cluster.ray.processes import Bundle, HostProcess, RayTransport, StateProcess, loading, outcome
from elenco.cluster.ray.session import session
from elenco.cluster.ray.shipping import Code

# Ray restarts a dead process. Whether its messages are tried again is the state actor's decision.
_OPTIONS = {"num_cpus": 0, "max_restarts": -1, "max_concurrency": 10_000, "enable_task_events": False}
_reading = msgspec.msgpack.Decoder(Reading).decode


class RayEngine:
    def __init__(self, directory: Directory, shards: Sequence[Settings], address: str | None) -> None:
        self._directory = directory
        self._shards = {state_name(settings.shard): settings for settings in shards}
        self._id = uuid.uuid4().hex
        self._address = address
        self._plans: list[HostPlan] = []
        self._processes: dict[str, Any] = {}
        self._launched: asyncio.Future[None] | None = None
        self._ready = False
        self._cleanup = ExitStack()

    async def start(self) -> Sequence[Transport]:
        if loading.is_set():
            raise DefinitionError("a module opens a runtime when it is imported")
        self._launched = asyncio.ensure_future(asyncio.to_thread(self._launch))
        await asyncio.shield(self._launched)  # a thread cannot be cancelled, so `stop` waits for it
        seconds = 60 + 3 * len(self._plans)
        try:
            started = await self._call("ready", self._processes, seconds, strict=True)
        except ClusterError as error:
            raise ClusterError(
                "its process died while it started. Look for a module that crashes when it is imported, "
                "or a node that lacks memory or Elenco.",
                place=error.place,
            ) from error
        if late := [name for name in self._processes if name not in started]:
            raise ClusterError(
                f"Ray did not start its process within {seconds} s. See `ray status`.", place=late[0]
            )
        self._ready = True
        return [RayTransport(self._processes[name]) for name in self._shards]

    async def settle(self, seconds: float) -> None:
        await self._call("settle", [plan.name for plan in self._plans], seconds)

    async def stop(self) -> None:
        try:
            if self._launched:
                await asyncio.wait([self._launched])
            if self._ready:
                listener = self._id if relay.active else None
                closed = await self._call("close", [plan.name for plan in self._plans], 5, listener)
                await self._call("close", self._shards, 5)
                if listener:
                    await asyncio.to_thread(relay.drain, listener, len(closed))
        finally:
            await asyncio.to_thread(self._cleanup.close)

    async def actors(self) -> list[ActorInfo]:
        """The processes that are up. One that is restarting is left out."""
        up = await self._call("ready", self._processes, 10)
        mailboxes = [(plan.name, plan.mailboxes[0]) for plan in self._plans]
        actors = [ActorInfo(path, "actor", *up[name]) for name, path in mailboxes if name in up]
        return actors + [ActorInfo(name, "state", *up[name]) for name in self._shards if name in up]

    async def readings(self) -> list[Reading]:
        return [*map(_reading, (await self._call("reading", self._processes, 3)).values())]

    async def crash(self, host: str) -> None:
        await asyncio.to_thread(ray.kill, self._processes[host], no_restart=False)

    async def _call(
        self, method: str, names: Iterable[str], seconds: float, *arguments: Any, strict: bool = False
    ) -> dict[str, Any]:
        """What each process answers in time. With `strict`, the first error is raised."""
        calls = {
            name: asyncio.create_task(
                outcome(getattr(self._processes[name], method).remote(*arguments), name)
            )
            for name in names
        }
        try:
            until = asyncio.FIRST_EXCEPTION if strict else asyncio.ALL_COMPLETED
            await asyncio.wait(calls.values(), timeout=seconds, return_when=until)
        finally:
            errors = {name: call.exception() for name, call in calls.items() if not call.cancel()}
        if strict and (error := next(filter(None, errors.values()), None)):
            raise error
        return {name: calls[name].result() for name, error in errors.items() if error is None}

    def _launch(self) -> None:
        definition = Pickling().pack(self._directory.root)
        environment = session.acquire(self._address)
        self._cleanup.callback(session.release)
        self._plans = self._place()

        here = ray.get_runtime_context().get_node_id()
        substitute = cloudpickle.dumps(stand_ins.current.get())
        bundle = Bundle(definition, substitute, Code.collect(copy=environment is None), here, environment)
        name = f"elenco/{self._id}"
        internal_kv._internal_kv_put(name, cloudpickle.dumps(bundle))
        self._cleanup.callback(internal_kv._internal_kv_del, name)

        # Processes find each other by name. Given a handle as an argument, Ray warns about restarts.
        for shard, settings in self._shards.items():
            self._spawn(name, shard, StateProcess, _state_scheduling(settings, here), settings)
        for plan in self._plans:
            self._spawn(name, plan.name, HostProcess, _scheduling(plan), plan, list(self._shards))

    def _place(self) -> list[HostPlan]:
        # Resources that a runtime has just given back take a moment to show as free.
        deadline = time.monotonic() + 3
        while True:
            try:
                return placement.plan(self._directory.actors, _nodes())
            except ClusterError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def _spawn(
        self, runtime: str, name: str, kind: type, options: Mapping[str, Any], *arguments: Any
    ) -> None:
        options = {**_OPTIONS, **options, "name": f"{runtime}/{name}"}
        try:
            process = _remote(kind).options(**options).remote(runtime, *arguments)
        except ValueError as error:
            raise DefinitionError(f"Ray refuses its resources= or labels=: {error}", place=name) from None
        self._processes[name] = process
        self._cleanup.callback(ray.kill, process)


@cache
def _remote(kind: type) -> Any:
    return ray.remote(kind)


def _nodes() -> list[Node]:
    free = available_resources_per_node()
    return [
        Node(
            node["NodeID"],
            dict.fromkeys(node["Resources"], 0.0) | free.get(node["NodeID"], {}),
            node["Labels"],
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _state_scheduling(settings: Settings, here: str) -> dict[str, Any]:
    if not urls.is_server(settings.store):
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False)}  # the file is here
    if settings.shard.number:
        return {"scheduling_strategy": "SPREAD"}
    return {"label_selector": {"ray.io/node-id": here}, "fallback_strategy": [{"label_selector": {}}]}


def _scheduling(plan: HostPlan) -> dict[str, Any]:
    resources = dict(plan.resources)
    built_in = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    options: dict[str, Any] = {
        option: resources.pop(name) for name, option in built_in.items() if name in resources
    }
    # Labels, because Ray ignores a soft node affinity for an actor that reserves nothing.
    return options | {
        "resources": resources,
        "label_selector": {**plan.labels, "ray.io/node-id": plan.node},
        "fallback_strategy": [{"label_selector": dict(plan.labels)}],
    }
