"""A runtime's Ray actors, by name. Starting and killing one blocks, so do that on a thread."""

import asyncio
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from elenco.actors.errors import ClusterError, DefinitionError
from elenco.actors.stores import urls
from elenco.cluster.runtime.engines.ray import internals, nodes, shard_placement
from elenco.cluster.runtime.engines.ray.bundle import Bundle
from elenco.cluster.runtime.engines.ray.calls import find, outcome
from elenco.cluster.runtime.engines.ray.processes import OPTIONS, HostProcess, StateProcess, plan_key
from elenco.cluster.runtime.placement.plans import HostPlan, Node

#: How long Ray may take to free the name of an actor that was killed.
NAME_RELEASE_SECONDS = 10.0


class Fleet:
    """Processes find each other, and their plans, by name. Given a handle or a large argument,
    Ray cannot promise to restart them.
    """

    _bundle: Bundle

    def __init__(self, name: str, *, detached: bool = False) -> None:
        self.name = name
        self.processes: dict[str, Any] = {}
        self.hosts: dict[str, HostPlan] = {}
        self._detached = detached
        self._changing = threading.Lock()

    def publish(self, bundle: Bundle) -> None:
        self._bundle = bundle
        internals.kv_put(self.name, cloudpickle.dumps(bundle))

    def fetch(self) -> Bundle | None:
        """What another process published, unless the fleet has been destroyed."""
        if not internals.kv_exists(self.name):
            return None
        self._bundle = Bundle.of(self.name)
        return self._bundle

    def adopt(self, shards: Sequence[str]) -> None:
        """Find the processes that another started, and start those that it did not get to."""
        self.start_shards()
        for key in internals.kv_keys(plan_key(self.name, "")):
            self.start_host(cloudpickle.loads(internals.kv_get(key)), shards)

    @property
    def is_embedded(self) -> bool:
        return self._bundle.environment is not None

    @property
    def shards_can_move(self) -> bool:
        """A SQLite file is only on the node of the program that opened it."""
        return all(urls.is_server(settings.store) for settings in self._bundle.spec.shards.values())

    def missing_state_nodes(self) -> int:
        if not (self._bundle.state_nodes and self.shards_can_move):
            return 0
        return max(0, self._bundle.state_nodes - len(shard_placement.state_nodes(_usable_nodes())))

    def start_shards(self) -> None:
        shards, origin = list(self._bundle.spec.shards), self._bundle.origin
        if not self.shards_can_move:
            for name in shards:
                self._start_shard(
                    name, {"scheduling_strategy": NodeAffinitySchedulingStrategy(origin, soft=False)}
                )
            return
        usable = _usable_nodes()
        for name, node in shard_placement.first_nodes(shards, usable, origin, elastic=self._elastic).items():
            self._start_shard(name, shard_placement.scheduling(node, usable, elastic=self._elastic))

    def move_shard(self, name: str, node: str) -> None:
        """Ray cannot restart an actor on a node of our choice, so a new actor takes the name."""
        options = shard_placement.scheduling(node, _usable_nodes(), elastic=self._elastic)
        if process := self.processes.get(name):
            ray.kill(process)
        with self._changing:
            self.processes = {each: process for each, process in self.processes.items() if each != name}
        deadline = time.monotonic() + NAME_RELEASE_SECONDS
        while self._exists(name):
            if time.monotonic() > deadline:
                raise ClusterError("Ray has not ended its old process. See `ray status`.", place=name)
            time.sleep(0.02)
        self._start_shard(name, options)

    def start_host(self, plan: HostPlan, shards: Sequence[str]) -> None:
        internals.kv_put(plan_key(self.name, plan.name), cloudpickle.dumps(plan))
        self._start(plan.name, HostProcess, _scheduling(plan), plan.name, list(shards))
        with self._changing:
            self.hosts = self.hosts | {plan.name: plan}

    def restart(self, name: str) -> None:
        ray.kill(self.processes[name], no_restart=False)

    def remove_host(self, name: str) -> None:
        if process := self.processes.get(name):
            ray.kill(process)
        internals.kv_delete(plan_key(self.name, name))
        with self._changing:
            self.hosts = {each: plan for each, plan in self.hosts.items() if each != name}
            self.processes = {each: process for each, process in self.processes.items() if each != name}

    def destroy(self) -> None:
        for process in reversed(self.processes.values()):
            ray.kill(process)
        internals.kv_delete(self.name, by_prefix=True)

    async def call(
        self, method: str, names: Iterable[str], seconds: float, *arguments: Any, strict: bool = False
    ) -> dict[str, Any]:
        """What each process answers in time. With `strict`, the first error is raised."""
        calls = {
            name: asyncio.create_task(outcome(getattr(process, method).remote(*arguments), name))
            for name in names
            if (process := self.processes.get(name))
        }
        if not calls:
            return {}
        try:
            until = asyncio.FIRST_EXCEPTION if strict else asyncio.ALL_COMPLETED
            await asyncio.wait(calls.values(), timeout=seconds, return_when=until)
        finally:
            errors = {name: call.exception() for name, call in calls.items() if not call.cancel()}
        if strict and (error := next(filter(None, errors.values()), None)):
            raise error
        return {name: calls[name].result() for name, error in errors.items() if error is None}

    def _start(self, name: str, kind: type, options: Mapping[str, Any], *arguments: Any) -> None:
        options = {**OPTIONS, **options, "name": f"{self.name}/{name}"}
        if self._detached:
            options |= {"lifetime": "detached", "get_if_exists": True}
        try:
            process = remote(kind).options(**options).remote(self.name, *arguments)
        except ValueError as error:
            raise DefinitionError(f"Ray refuses its resources= or labels=: {error}", place=name) from None
        with self._changing:
            # Replace the dict, since another thread may be reading the old one.
            self.processes = self.processes | {name: process}

    def _start_shard(self, name: str, options: Mapping[str, Any]) -> None:
        spec = self._bundle.spec
        self._start(name, StateProcess, options, spec.shards[name], spec.telemetry)

    def _exists(self, name: str) -> bool:
        try:
            find(self.name, name)
        except ValueError:
            return False
        return True

    @property
    def _elastic(self) -> bool:
        return self._detached or self._bundle.spec.autoscale is not None


def _usable_nodes() -> list[Node]:
    draining = nodes.draining()
    return [node for node in nodes.alive() if node.id not in draining]


@cache
def remote(kind: type) -> Any:
    return ray.remote(kind)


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
        "fallback_strategy": None if plan.pinned else [{"label_selector": dict(plan.labels)}],
    }
