"""A runtime's Ray actors, by name. Starting and killing one blocks, so do that on a thread."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import ray
from ray import cloudpickle
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from elenco.actors.errors import DefinitionError
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.ray.placement import HostPlan
from elenco.cluster.ray.processes import Bundle, HostProcess, StateProcess, outcome

# Ray restarts a dead process. Whether its messages are tried again is the state actor's decision.
_OPTIONS = {"num_cpus": 0, "max_restarts": -1, "max_concurrency": 10_000, "enable_task_events": False}


class Fleet:
    """Processes find each other, and their plans, by name. Given a handle or a large argument,
    Ray cannot promise to restart them.
    """

    def __init__(self, name: str) -> None:
        self.processes: dict[str, Any] = {}
        self.hosts: dict[str, HostPlan] = {}
        self._name = name

    def publish(self, bundle: Bundle) -> None:
        internal_kv._internal_kv_put(self._name, cloudpickle.dumps(bundle))

    def start_state(self, name: str, settings: Settings, here: str) -> None:
        self._start(name, StateProcess, _state_scheduling(settings, here), settings)

    def start_host(self, plan: HostPlan, shards: Sequence[str]) -> None:
        internal_kv._internal_kv_put(f"{self._name}/{plan.name}", cloudpickle.dumps(plan))
        self._start(plan.name, HostProcess, _scheduling(plan), plan.name, list(shards))
        self.hosts = self.hosts | {plan.name: plan}

    def remove_host(self, name: str) -> None:
        ray.kill(self.processes[name])
        internal_kv._internal_kv_del(f"{self._name}/{name}")
        self.hosts = {each: plan for each, plan in self.hosts.items() if each != name}
        self.processes = {each: process for each, process in self.processes.items() if each != name}

    def disband(self) -> None:
        for process in reversed(self.processes.values()):
            ray.kill(process)
        internal_kv._internal_kv_del(self._name, del_by_prefix=True)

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
        options = {**_OPTIONS, **options, "name": f"{self._name}/{name}"}
        try:
            process = _remote(kind).options(**options).remote(self._name, *arguments)
        except ValueError as error:
            raise DefinitionError(f"Ray refuses its resources= or labels=: {error}", place=name) from None
        self.processes = self.processes | {name: process}  # a copy, since another thread may be reading it


@cache
def _remote(kind: type) -> Any:
    return ray.remote(kind)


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
        "fallback_strategy": None if plan.packed else [{"label_selector": dict(plan.labels)}],
    }
