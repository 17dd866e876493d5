"""Dedicated placement: a host for each replica, on a node that suits it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.runtime.placement.plans import Hostings, HostPlan, Node, fitting, require_nodes

WARM_HOSTS_PER_NODE = 4


def plan(actors: Hostings, nodes: Sequence[Node]) -> list[HostPlan]:
    hosts = replicas(actors, nodes)
    if any(hosting.spawns for hosting in actors.values()):
        hosts += _spares(hosts, nodes)
    # Actors from outside the topology run on any host that was not set aside for special needs.
    general = {host.name for host in hosts if not (host.resources or host.labels)}
    return [
        replace(host, mailboxes=[*host.mailboxes, SPAWNED]) if host.name in general or not general else host
        for host in hosts
    ]


def replicas(actors: Hostings, nodes: Sequence[Node]) -> list[HostPlan]:
    """One host for each replica.

    A host goes where there are fewest of its own replicas, then of its siblings, then of all hosts.
    """
    nodes = [replace(node, resources=dict(node.resources)) for node in nodes]
    placed: Counter[tuple[str, str]] = Counter()
    hosts = []
    # Those with the least choice go first, so that no other takes what only they need.
    for path, hosting in sorted(actors.items(), key=lambda item: len(fitting(item[1], nodes))):
        groups = path, f"{path.rpartition('/')[0]}/*", "*"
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
