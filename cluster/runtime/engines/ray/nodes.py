"""The cluster's nodes, and asking its autoscaler for more. Everything here blocks."""

import json
import math
import time
from collections.abc import Sequence

import ray
from ray.autoscaler.sdk import request_resources

from elenco.cluster.runtime.engines.ray import internals
from elenco.cluster.runtime.placement.plans import Needs, Node

#: How long a runtime's request counts. It is renewed much sooner, unless the runtime was killed.
REQUEST_LEASE_SECONDS = 60.0

_REQUESTS = "elenco-requests/"


def alive() -> list[Node]:
    free = internals.free_resources_by_node()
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
    deadlines = internals.drain_deadlines_ms()
    return {node: at / 1000 - time.time() if at else math.inf for node, at in deadlines.items()}


def request(runtime: str, cpus: int, bundles: Sequence[Needs]) -> None:
    """Ray keeps only the cluster's latest request, so each runtime makes one for them all.

    Packed hosts share their cores, so the largest number of CPUs covers the others.
    """
    internals.kv_put(_REQUESTS + runtime, json.dumps([time.time(), cpus, bundles]))
    standing = []
    for key in internals.kv_keys(_REQUESTS):
        made, *wanted = json.loads(internals.kv_get(key) or "[0]")
        if made > time.time() - REQUEST_LEASE_SECONDS and any(wanted):
            standing.append(wanted)
        else:
            internals.kv_delete(key)
    every = [bundle for _, theirs in standing for bundle in theirs]
    request_resources(
        num_cpus=max((theirs for theirs, _ in standing), default=0),
        bundles=[resources for resources, _ in every],
        bundle_label_selectors=[labels for _, labels in every],
    )
