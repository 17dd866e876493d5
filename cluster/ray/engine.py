"""Starts and stops a topology's Ray actors."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

import ray
from prometheus_client import Metric
from ray import cloudpickle
from ray._private.state import available_resources_per_node
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from elenco.actors.errors import ClusterError, DefinitionError
from elenco.actors.kernel.directory import Directory
from elenco.actors.protocol.link import Transport
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.engines.engine import STATE, ActorInfo
from elenco.cluster.ray import placement
from elenco.cluster.ray.output import relay
from elenco.cluster.ray.pickling import Pickling
from elenco.cluster.ray.placement import HostPlan, Node
from elenco.cluster.ray.processes import Bundle, HostProcess, RayTransport, StateProcess, loading, outcome
from elenco.cluster.ray.session import session
from elenco.cluster.ray.shipping import Code

# Ray restarts a dead process. Whether its messages are tried again is the state actor's decision.
_OPTIONS = {"num_cpus": 0, "max_restarts": -1, "max_concurrency": 10_000, "enable_task_events": False}


class RayEngine:
    def __init__(self, directory: Directory, settings: Settings, address: str | None) -> None:
        self._directory = directory
        self._settings = settings
        self._address = address
        self._plans: list[HostPlan] = []
        self._processes: dict[str, Any] = {}
        self._launched: asyncio.Future[None] | None = None
        self._ready = False
        self._cleanup = ExitStack()

    async def start(self) -> Transport:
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
        return RayTransport(self._processes[STATE])

    async def stop(self) -> None:
        try:
            if self._launched:
                await asyncio.wait([self._launched])
            if self._ready:
                listener = self._settings.owner if relay.active else None
                closed = await self._call("close", [plan.name for plan in self._plans], 5, listener)
                await self._call("close", [STATE], 5)
                if listener:
                    await asyncio.to_thread(relay.drain, listener, len(closed))
        finally:
            await asyncio.to_thread(self._cleanup.close)

    async def actors(self) -> list[ActorInfo]:
        """The processes that are up. One that is restarting is left out."""
        up = await self._call("ready", self._processes, 10)
        mailboxes = [(plan.name, plan.mailboxes[0]) for plan in self._plans]
        actors = [ActorInfo(path, "actor", *up[name]) for name, path in mailboxes if name in up]
        return [*actors, ActorInfo(STATE, "state", *up[STATE])] if STATE in up else actors

    async def metrics(self) -> Iterable[Metric]:
        return [
            metric for each in (await self._call("metrics", self._processes, 3)).values() for metric in each
        ]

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
        bundle = Bundle(definition, Code.collect(copy=environment is None), here, environment)
        name = f"elenco/{self._settings.owner}"
        internal_kv._internal_kv_put(name, cloudpickle.dumps(bundle))
        self._cleanup.callback(internal_kv._internal_kv_del, name)

        beside_the_caller: dict[str, Any] = (
            {"label_selector": {"ray.io/node-id": here}, "fallback_strategy": [{"label_selector": {}}]}
            if urls.is_server(self._settings.store)
            else {"scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False)}  # the file is here
        )
        # Hosts find it by name. Given a handle as an argument, Ray prints a warning about restarts.
        self._spawn(STATE, StateProcess, {"name": name, **beside_the_caller}, self._settings, name)
        for plan in self._plans:
            self._spawn(
                plan.name, HostProcess, {"name": f"{name}/{plan.name}", **_scheduling(plan)}, plan, name
            )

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

    def _spawn(self, name: str, kind: type, options: Mapping[str, Any], *arguments: Any) -> None:
        try:
            process = _remote(kind).options(**{**_OPTIONS, **options}).remote(*arguments)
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
