"""What a runtime's processes need to start. It is kept in Ray's own store, where a restart finds it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel import stand_ins
from elenco.actors.kernel.actor import Actor
from elenco.cluster.engines.engine import Blueprint
from elenco.cluster.ray.pickling import Pickling
from elenco.cluster.ray.session import session
from elenco.cluster.ray.shipping import Code

#: Set while a host imports the user's modules. A runtime opened then would run once per host.
loading = threading.Event()


@dataclass(frozen=True)
class Bundle:
    blueprint: Blueprint
    definition: bytes
    substitute: bytes
    code: Code
    origin: str  # the node that has the code's folders, and a SQLite store's file
    environment: dict[str, str] | None

    @classmethod
    @contextmanager
    def connected(cls, root: Actor, blueprint: Blueprint, address: str | None) -> Iterator[Self]:
        """Pack the topology, and be connected to Ray for the block."""
        if loading.is_set():
            raise DefinitionError("a module opens a runtime when it is imported")
        definition, substitute = Pickling().pack(root), cloudpickle.dumps(stand_ins.current.get())
        environment = session.acquire(address)
        try:
            code, here = Code.collect(copy=environment is None), ray.get_runtime_context().get_node_id()
            yield cls(blueprint, definition, substitute, code, here, environment)
        finally:
            session.release()

    @classmethod
    def of(cls, runtime: str) -> "Bundle":
        bundle: Bundle = cloudpickle.loads(internal_kv._internal_kv_get(runtime))
        return bundle
