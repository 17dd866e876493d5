"""Which hosts to start, with which mailboxes, and where. There is no I/O here."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from elenco.actors.errors import ClusterError
from elenco.actors.kernel.actor import Actor
from elenco.actors.protocol.wire import SPAWNED


@dataclass(frozen=True)
class Node:
    id: str
    resources: dict[str, float]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class HostPlan:
    name: str
    mailboxes: Sequence[str]
    node: str  # preferred: after that node's death the host starts on any other that suits
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


def plan(actors: Mapping[str, Actor], nodes: Sequence[Node]) -> list[HostPlan]:
    """One host for each replica, dealt out to the nodes in turn. `nodes` has their free resources."""
    nodes = [replace(node, resources=dict(node.resources)) for node in nodes]
    turns = itertools.count()
    hosts = []
    for path, actor in actors.items():
        hosting = actor.hosting
        for replica in range(hosting.replicas):
            fitting = _fitting(path, actor, nodes)
            node = fitting[next(turns) % len(fitting)]
            for resource, amount in hosting.resources.items():
                node.resources[resource] = node.resources.get(resource, 0) - amount
            name = f"{path}#{replica + 1}" if hosting.replicas > 1 else path
            hosts.append(HostPlan(name, [path], node.id, hosting.resources, hosting.labels))
    # Actors from outside the topology run on any host that was not set aside for special needs.
    general = [host for host in hosts if not (host.resources or host.labels)] or hosts
    return [
        replace(host, mailboxes=[*host.mailboxes, SPAWNED]) if host in general else host for host in hosts
    ]


def _fitting(path: str, actor: Actor, nodes: Sequence[Node]) -> list[Node]:
    resources, labels = actor.hosting.resources, actor.hosting.labels
    fitting = [
        node
        for node in nodes
        if labels.items() <= node.labels.items()
        and all(node.resources.get(name, 0) >= amount - 1e-9 for name, amount in resources.items())
    ]
    if not fitting:
        needs = " and ".join(
            f"{name}={dict(v)}" for name, v in (("resources", resources), ("labels", labels)) if v
        )
        raise ClusterError(
            f"no node has {needs} to spare for each of its {actor.hosting.replicas} replicas. "
            "Add such a node, or ask for less.",
            place=path,
        )
    # A node declared without CPUs is a head that should run no agents.
    return [node for node in fitting if "CPU" in node.resources] or fitting
