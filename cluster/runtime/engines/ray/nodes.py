"""The cluster's nodes, and asking its autoscaler for more. Everything here blocks."""

import json
import math
import time
from collections.abc import Sequence

import ray
from ray._private.state import available_resources_per_node, state
from ray.autoscaler.sdk import request_resources
from ray.experimental import internal_kv

from elenco.cluster.runtime.placement.plans import Needs, Node

#: How long a runtime's request counts. It is renewed much sooner, unless the runtime was killed.
REQUEST_SECONDS = 60.0
#: The resource that only Ray's head has.
HEAD = "node:__internal_head__"

_REQUESTS = "elenco-requests/"


def alive() -> list[Node]:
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


def draining() -> dict[str, float]:
    """The nodes that are about to go, and the seconds that each has left."""
    deadlines: dict[str, int] = state.get_draining_nodes()
    return {node: at / 1000 - time.time() if at else math.inf for node, at in deadlines.items()}


def request(runtime: str, cpus: int, bundles: Sequence[Needs]) -> None:
    """Ray keeps only the cluster's latest request, so each runtime makes one for them all.

    Packed hosts share their cores, so the largest number of CPUs covers the others.
    """
    internal_kv._internal_kv_put(_REQUESTS + runtime, json.dumps([time.time(), cpus, bundles]))
    standing = []
    for key in internal_kv._internal_kv_list(_REQUESTS):
        made, *wanted = json.loads(internal_kv._internal_kv_get(key) or "[0]")
        if made > time.time() - REQUEST_SECONDS and any(wanted):
            standing.append(wanted)
        else:
            internal_kv._internal_kv_del(key)
    every = [bundle for _, theirs in standing for bundle in theirs]
    request_resources(
        num_cpus=max((theirs for theirs, _ in standing), default=0),
        bundles=[resources for resources, _ in every],
        bundle_label_selectors=[labels for _, labels in every],
    )
