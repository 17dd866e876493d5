"""Nodes, hosts, and which nodes suit an actor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from elenco.actors.api.actor import Hosting
from elenco.actors.errors import ClusterError

#: What each actor of a topology asks for, by its path.
Hostings = Mapping[str, Hosting]
#: Resources that must fit on one node, and that node's labels.
Needs = tuple[Mapping[str, float], Mapping[str, str]]


@dataclass(frozen=True)
class Node:
    id: str
    resources: dict[str, float]  # Only what is free.
    labels: Mapping[str, str]
    cores: int


@dataclass(frozen=True)
class HostPlan:
    name: str
    mailboxes: Sequence[str]
    node: str
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    packed: bool = False
    #: It ends with its node. Any other host starts again on a node that suits it.
    pinned: bool = False


def fitting(hosting: Hosting, nodes: Sequence[Node]) -> list[Node]:
    suitable = [
        node
        for node in nodes
        if hosting.labels.items() <= node.labels.items()
        and all(node.resources.get(name, 0) >= amount - 1e-9 for name, amount in hosting.resources.items())
    ]
    # A node declared without CPUs is a head that should run no agents.
    return [node for node in suitable if node.cores] or suitable


def require_nodes(path: str, hosting: Hosting, nodes: Sequence[Node]) -> list[Node]:
    if suitable := fitting(hosting, nodes):
        return suitable
    asked = ("resources", hosting.resources), ("labels", hosting.labels)
    needs = " and ".join(f"{name}={dict(value)}" for name, value in asked if value)
    each = f" for each of its {hosting.replicas} replicas" * (hosting.replicas > 1)
    raise ClusterError(f"no node has {needs} to spare{each}. Add such a node, or ask for less.", place=path)
