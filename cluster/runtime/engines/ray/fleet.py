"""A runtime's Ray actors, by name. Starting and killing one blocks, so do that on a thread."""

import asyncio
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from elenco.actors.errors import DefinitionError
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.runtime.engines.ray import internals
from elenco.cluster.runtime.engines.ray.bundle import Bundle
from elenco.cluster.runtime.engines.ray.processes import OPTIONS, HostProcess, StateProcess, outcome, plan_key
from elenco.cluster.runtime.placement.plans import HostPlan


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
        for name in shards:
            self.start_state(name, self._bundle.spec.shards[name])
        for key in internals.kv_keys(plan_key(self.name, "")):
            self.start_host(cloudpickle.loads(internals.kv_get(key)), shards)

    def start_state(self, name: str, settings: Settings) -> None:
        telemetry = self._bundle.spec.telemetry
        self._start(name, StateProcess, self._state_scheduling(settings), settings, telemetry)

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

    def _state_scheduling(self, settings: Settings) -> dict[str, Any]:
        here = self._bundle.origin
        if not urls.is_server(settings.store):
            # A SQLite file is only on the node of the program that opened it.
            return {"scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False)}
        if self._detached or self._bundle.spec.autoscale:
            return {
                "resources": {internals.HEAD_RESOURCE: 0.001}
            }  # The autoscaler may remove any other node.
        if settings.shard.number:
            return {"scheduling_strategy": "SPREAD"}
        return {"label_selector": {"ray.io/node-id": here}, "fallback_strategy": [{"label_selector": {}}]}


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
