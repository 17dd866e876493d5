"""Dedicated placement: a host for each replica, on a node that suits it. There is no I/O here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from elenco.actors.errors import ClusterError
from elenco.actors.kernel.actor import Actor, Hosting
from elenco.actors.protocol.wire import SPAWNED

WARM_HOSTS_PER_NODE = 4


@dataclass(frozen=True)
class Node:
    id: str
    resources: dict[str, float]
    labels: Mapping[str, str]
    cores: int


@dataclass(frozen=True)
class HostPlan:
    name: str
    mailboxes: Sequence[str]
    node: str  # preferred: after that node's death the host starts on any other that suits
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    packed: bool = False  # it ends with its node instead


def plan(actors: Mapping[str, Actor], nodes: Sequence[Node]) -> list[HostPlan]:
    hosts = replicas(actors, nodes)
    if any(actor.hosting.spawns for actor in actors.values()):
        hosts += _spares(hosts, nodes)
    # Actors from outside the topology run on any host that was not set aside for special needs.
    general = {host.name for host in hosts if not (host.resources or host.labels)}
    return [
        replace(host, mailboxes=[*host.mailboxes, SPAWNED]) if host.name in general or not general else host
        for host in hosts
    ]


def replicas(actors: Mapping[str, Actor], nodes: Sequence[Node]) -> list[HostPlan]:
    """One host for each replica. `nodes` has their free resources.

    A host goes where there are fewest of its own replicas, then of its siblings, then of all hosts.
    """
    nodes = [replace(node, resources=dict(node.resources)) for node in nodes]
    placed: Counter[tuple[str, str]] = Counter()
    hosts = []
    # Those with the least choice go first, so that no other takes what only they need.
    for path, actor in sorted(actors.items(), key=lambda item: len(fitting(item[1].hosting, nodes))):
        hosting, groups = actor.hosting, (path, f"{path.rpartition('/')[0]}/*", "*")
        for replica in range(hosting.replicas):
            suitable = require_nodes(path, hosting, nodes)
            node = min(suitable, key=lambda n: [placed[n.id, each] for each in groups])
            placed.update((node.id, each) for each in groups)
            for resource, amount in hosting.resources.items():
                node.resources[resource] = node.resources.get(resource, 0) - amount
            name = f"{path}#{replica + 1}" if hosting.replicas > 1 else path
            hosts.append(HostPlan(name, [path], node.id, hosting.resources, hosting.labels))
    order = {path: number for number, path in enumerate(actors)}
    return sorted(hosts, key=lambda host: order[host.mailboxes[0]])


def _spares(hosts: Sequence[HostPlan], nodes: Sequence[Node]) -> list[HostPlan]:
    """Warm hosts for spawned children, on the nodes that have too few."""
    present = Counter(host.node for host in hosts if not (host.resources or host.labels))
    free = {node.id: node.resources.get("CPU", 0) for node in nodes}
    for host in hosts:
        free[host.node] -= host.resources.get("CPU", 0)
    wanted = {node: min(int(cpus), WARM_HOSTS_PER_NODE) for node, cpus in free.items()}
    places = [node for node, count in wanted.items() for _ in range(count - present[node])]
    return [HostPlan(f"(spare)#{number}", [], node) for number, node in enumerate(places, 1)]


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
