"""Which node runs each shard of a PostgreSQL store.

Nodes with the label `elenco/role=state` are set aside for shards. On a cluster that has none, shards
spread over the nodes with CPUs, or stay on the head if an autoscaler may want to remove the others.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from elenco.actors.errors import DefinitionError
from elenco.cluster.runtime.engines.ray.internals import HEAD_RESOURCE
from elenco.cluster.runtime.placement.plans import Node

STATE_NODE_LABELS = {"elenco/role": "state"}


def state_nodes(nodes: Sequence[Node]) -> list[str]:
    return [node.id for node in nodes if STATE_NODE_LABELS.items() <= node.labels.items()]


def expected_state_nodes() -> int:
    """Shards that started before the last state node had joined could crowd onto the first, or the head."""
    if not (text := os.environ.get("ELENCO_STATE_NODES", "0")).isdecimal():
        raise DefinitionError(f"ELENCO_STATE_NODES={text} is not a count. Give the number of state nodes.")
    return int(text)


def first_nodes(
    shards: Sequence[str], nodes: Sequence[Node], origin: str, *, elastic: bool
) -> dict[str, str]:
    """Each shard's node when a runtime opens. `elastic` is whether any node but the head may be removed."""
    usual = _head(nodes) if elastic else [node.id for node in nodes if node.cores or node.id == origin]
    chosen = state_nodes(nodes) or sorted(usual, key=lambda node: node != origin) or [origin]
    return {shard: chosen[number % len(chosen)] for number, shard in enumerate(shards)}


def moves(where: Mapping[str, str], nodes: Sequence[str]) -> dict[str, str]:
    """The fewest moves that leave the shards spread evenly over these nodes, and on no others."""
    held = Counter(where.values())
    each, extra = divmod(len(where), len(nodes))
    fullest_first = sorted(nodes, key=lambda node: -held[node])
    room = Counter({node: each + (rank < extra) for rank, node in enumerate(fullest_first)})
    displaced = []
    for shard, node in where.items():
        if room[node]:
            room[node] -= 1
        else:
            displaced.append(shard)
    return dict(zip(displaced, room.elements(), strict=True))


def scheduling(node: str, nodes: Sequence[Node], *, elastic: bool) -> dict[str, Any]:
    """Ray's options for a shard on this node. If the node goes, Ray restarts it on the next best one."""
    if elastic and node in _head(nodes):
        return {"resources": {HEAD_RESOURCE: 0.001}}  # A head that replaces this one has another id.
    head = [{"ray.io/node-id": each} for each in _head(nodes) if elastic]
    return {
        "label_selector": {"ray.io/node-id": node},
        "fallback_strategy": [{"label_selector": labels} for labels in (STATE_NODE_LABELS, *head, {})],
    }


def _head(nodes: Sequence[Node]) -> list[str]:
    return [node.id for node in nodes if HEAD_RESOURCE in node.resources]
