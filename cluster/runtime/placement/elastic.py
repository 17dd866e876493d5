"""The changes that bring a runtime's hosts in line with its demand, on as few nodes as will do."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from elenco.cluster.runtime.placement.packing import Packing
from elenco.cluster.runtime.placement.plans import HostPlan, Node, fitting


def changes(
    packing: Packing,
    running: Sequence[HostPlan],
    nodes: Sequence[Node],
    cpus: int,
    replicas: Mapping[str, int],
    avoided: Collection[str] = (),
) -> tuple[list[HostPlan], list[HostPlan]]:
    """The hosts to start, and those to drain. A node that is `avoided` keeps its hosts, but gets no more."""
    barred = set(avoided) - {host.node for host in running}
    nodes = [replace(n, resources=dict(n.resources)) for n in nodes if n.cores and n.id not in barred]
    pool = _pool(packing, running, nodes, cpus)
    pooled = {node.id for node in pool}
    pool, nodes = ([node for node in each if node.id not in avoided] for each in (pool, nodes))
    # A host with special needs may stand outside the pool. Any other would only keep its node from going.
    kept = [host for host in running if host.node in pooled or host.resources or host.labels]
    started = packing.missing([host for host in kept if host.packed], pool)
    for path, wanted in replicas.items():
        hosting = packing.dedicated_actors[path]
        own = [host for host in kept if not host.packed and host.mailboxes[0] == path]
        staying = sorted(own, key=lambda host: host.node not in pooled)[:wanted]
        if not hosting.resources:
            staying = _uncrowded(staying, fitting(hosting, pool))
        kept = [host for host in kept if host in staying or host not in own]
        placed = Counter(host.node for host in staying)
        for _ in range(wanted - len(staying)):
            if suitable := fitting(hosting, pool) or fitting(hosting, nodes):
                node = min(suitable, key=lambda node: placed[node.id] / node.cores)
                placed[node.id] += 1
                for resource, amount in hosting.resources.items():
                    node.resources[resource] = node.resources.get(resource, 0) - amount
                name = packing.new_name(path)
                started.append(
                    HostPlan(name, [path], node.id, hosting.resources, hosting.labels, pinned=True)
                )
    names = {host.name for host in kept}
    return started, [host for host in running if host.name not in names]


def _uncrowded(replicas: Sequence[HostPlan], nodes: Sequence[Node]) -> list[HostPlan]:
    """The replicas to keep. Those that share a core are left out, to move to cores that have none."""
    on = [(node.cores, [host for host in replicas if host.node == node.id]) for node in nodes]
    room = sum(max(0, cores - len(hosts)) for cores, hosts in on)
    moving = [host for cores, hosts in on for host in hosts[cores:]][:room]
    return [host for host in replicas if host not in moving]


def _pool(packing: Packing, running: Sequence[HostPlan], nodes: Sequence[Node], cpus: int) -> list[Node]:
    """Nodes with that many cores, and one for each set of labels. Those in use come first."""
    needed = {host.node for host in running if host.resources or host.labels}
    used = {host.node for host in running if host.packed}
    ranked = sorted(nodes, key=lambda node: (node.id not in used, node.id not in needed, node.id))
    pool: list[Node] = []
    for hosting in packing.labelled().values():
        if not fitting(hosting, pool):
            pool += fitting(hosting, ranked)[:1]
    for node in ranked:
        if sum(each.cores for each in pool) < cpus and node not in pool:
            pool.append(node)
    return pool
