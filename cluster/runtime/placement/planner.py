"""Decides a runtime's hosts: at its start, and again whenever its nodes or its load change."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from elenco.actors.errors import ClusterError
from elenco.actors.protocol.link import log
from elenco.cluster.runtime.engines.engine import DeploymentSpec
from elenco.cluster.runtime.placement import dedicated, elastic
from elenco.cluster.runtime.placement.demand import Demand
from elenco.cluster.runtime.placement.packing import Packing, is_crowded
from elenco.cluster.runtime.placement.plans import HostPlan, Needs, Node

#: How long a node gets no new host after one failed to start there.
NODE_BACKOFF_SECONDS = 30.0


class Planner:
    def __init__(self, spec: DeploymentSpec) -> None:
        #: The names of the hosts that are starting, that failed to start, and that are draining.
        self.starting: set[str] = set()
        self.failed: set[str] = set()
        self.leaving: set[str] = set()
        self.demand: Demand | None = None
        self._spec = spec
        self._packing: Packing | None = None
        self._backoff_until: dict[str, float] = {}
        self._planned_for: object = None
        self._cores = 0  # The total of the nodes that are not draining.

    def first(self, list_nodes: Callable[[], list[Node]]) -> list[HostPlan]:
        """The hosts to open with. An autoscaled runtime has none yet, since its nodes may be to come."""
        hostings, placement, nodes = self._spec.hostings, self._spec.placement, list_nodes()
        if self._spec.autoscale:
            # It opens on the CPUs that are there, since an older version may be handing its load over.
            self._cores = sum(node.cores for node in nodes)
            self.resume([])
            return []
        if placement == "packed" or (placement == "auto" and is_crowded(hostings, nodes)):
            self._packing = Packing(hostings)
        if placement == "auto":
            chosen, cores = "packed" if self._packing else "dedicated", sum(node.cores for node in nodes)
            log.info("placement is %s, for %d actors on %d CPUs", chosen, len(hostings), cores)
        # Resources that a runtime has just given back take a moment to show as free.
        deadline = time.monotonic() + 3
        while True:
            try:
                return self._packing.plan(nodes) if self._packing else dedicated.plan(hostings, nodes)
            except ClusterError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)
            nodes = list_nodes()

    def resume(self, hosts: Sequence[HostPlan]) -> None:
        """Continue planning from hosts that are already running."""
        policy = self._spec.autoscale
        if policy or not hosts or any(host.packed for host in hosts):
            self._packing = Packing(self._spec.hostings, [host.name for host in hosts], elastic=bool(policy))
        if policy and self._packing:
            cpus = sum(host.packed for host in hosts) or self._cores
            self.demand = Demand(
                policy, self._packing.dedicated_actors, self._packing.unlimited(), hosts, cpus
            )

    def staying(self, hosts: Mapping[str, HostPlan]) -> list[HostPlan]:
        return [plan for name, plan in hosts.items() if name not in self.leaving]

    def lost(self, hosts: Mapping[str, HostPlan], alive: Sequence[Node]) -> list[str]:
        """The hosts that will not be back."""
        ids, now = {node.id for node in alive}, time.monotonic()
        self._backoff_until = {node: at for node, at in self._backoff_until.items() if at > now}
        failed, self.failed = self.failed & hosts.keys(), set()
        self._backoff_until |= {hosts[name].node: now + NODE_BACKOFF_SECONDS for name in failed}
        return [
            name for name, plan in hosts.items() if name in failed or (plan.pinned and plan.node not in ids)
        ]

    def changes(
        self, hosts: Mapping[str, HostPlan], nodes: Sequence[Node], expiring: Collection[str]
    ) -> tuple[list[HostPlan], list[HostPlan]]:
        """The hosts to start and to drain. `expiring` are those whose nodes are about to go."""
        drained = [plan for plan in self.staying(hosts) if plan.name in expiring]
        running = [plan for plan in self.staying(hosts) if plan.name not in expiring]
        self._cores = sum(node.cores for node in nodes)
        avoided = set(self._backoff_until)
        wanted = self.demand and (self.demand.cpus, self.demand.replicas, nodes, bool(self.starting))
        situation = [node.id for node in nodes], avoided, [plan.name for plan in running], wanted
        started: list[HostPlan] = []
        # What a host reserves shows only once it has started, so until then it could be promised twice.
        unsure = any(plan.resources and plan.name in self.starting for plan in running)
        if self._packing and situation != self._planned_for and not unsure:
            self._planned_for = situation
            if self.demand:
                started, surplus = elastic.changes(
                    self._packing, running, nodes, self.demand.cpus, self.demand.replicas, avoided
                )
            else:
                nodes = [node for node in nodes if node.id not in avoided]
                surplus = self._packing.misplaced(running, nodes)
                started = self._packing.missing([plan for plan in running if plan not in surplus], nodes)
            drained += surplus
        self.leaving |= {plan.name for plan in drained}
        return started, drained

    def request(self, hosts: Mapping[str, HostPlan]) -> tuple[int, list[Needs]]:
        """What to ask an autoscaler for: CPUs, and what must fit on one node.

        It is asked only while something is lacking. It would spare whichever nodes first meet a
        standing request, and those need not be the ones with hosts.
        """
        assert self.demand and self._packing
        held = Counter(path for plan in self.staying(hosts) for path in plan.mailboxes)
        special = {path: (each, 1) for path, each in self._packing.labelled().items() if each.labels}
        for path, count in self.demand.replicas.items():
            if (each := self._packing.dedicated_actors[path]).resources or each.labels:
                special[path] = each, count if each.resources else 1
        needs: list[Needs] = [
            (dict(each.resources) or {"CPU": 1}, dict(each.labels))
            for each, count in special.values()
            for _ in range(count)
        ]
        lacking = any(held[path] < count for path, (_, count) in special.items())
        return self.demand.cpus if self._cores < self.demand.cpus else 0, needs if lacking else []
