"""The changes that bring a runtime's hosts in line with its demand, on as few nodes as will do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from elenco.cluster.placement.packing import Packing
from elenco.cluster.placement.plans import HostPlan, Node, fitting


def changes(
    packing: Packing,
    running: Sequence[HostPlan],
    nodes: Sequence[Node],
    cpus: int,
    replicas: Mapping[str, int],
) -> tuple[list[HostPlan], list[HostPlan]]:
    """The hosts to start, and those to drain. A node without CPUs gets none."""
    nodes = [replace(node, resources=dict(node.resources)) for node in nodes if node.cores]
    pool = _pool(packing, running, nodes, cpus)
    pooled = {node.id for node in pool}
    # A host with special needs may stand outside the pool. Any other would only keep its node from going.
    kept = [host for host in running if host.node in pooled or host.resources or host.labels]
    started = packing.missing([host for host in kept if host.packed], pool)
    for path, wanted in replicas.items():
        hosting = packing.apart[path]
        own = [host for host in kept if not host.packed and host.mailboxes[0] == path]
        for host in sorted(own, key=lambda host: host.node not in pooled)[wanted:]:
            kept.remove(host)
        placed = Counter(host.node for host in own)
        for _ in range(wanted - len(own)):
            if suitable := fitting(hosting, pool) or fitting(hosting, nodes):
                node = min(suitable, key=lambda node: placed[node.id])
                placed[node.id] += 1
                for resource, amount in hosting.resources.items():
                    node.resources[resource] = node.resources.get(resource, 0) - amount
                name = packing.new_name(path)
                started.append(
                    HostPlan(name, [path], node.id, hosting.resources, hosting.labels, pinned=True)
                )
    names = {host.name for host in kept}
    return started, [host for host in running if host.name not in names]


def _pool(packing: Packing, running: Sequence[HostPlan], nodes: Sequence[Node], cpus: int) -> list[Node]:
    """Nodes with that many cores, and one for each set of labels. Those in use come first."""
    needed = {host.node for host in running if host.resources or host.labels}
    used = {host.node for host in running if host.packed}
    ranked = sorted(nodes, key=lambda node: (node.id not in used, node.id not in needed, node.id))
    pool: list[Node] = []
    for hosting in packing.labelled():
        if not fitting(hosting, pool):
            pool += fitting(hosting, ranked)[:1]
    for node in ranked:
        if sum(each.cores for each in pool) < cpus and node not in pool:
            pool.append(node)
    return pool
