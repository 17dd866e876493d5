"""Decides a runtime's hosts: at its start, and again whenever its nodes or its load change."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence

from elenco.actors.errors import ClusterError
from elenco.actors.protocol.link import log
from elenco.cluster.engines.engine import Blueprint
from elenco.cluster.placement import dedicated, elastic
from elenco.cluster.placement.demand import Demand
from elenco.cluster.placement.packing import Packing, is_crowded
from elenco.cluster.placement.plans import HostPlan, Node

#: How long a node gets no new host after one failed to start there.
SHUN_SECONDS = 30.0


class Planner:
    def __init__(self, blueprint: Blueprint) -> None:
        #: The names of hosts that are on their way in, that did not get there, and that are draining.
        self.starting: set[str] = set()
        self.failed: set[str] = set()
        self.leaving: set[str] = set()
        self.demand: Demand | None = None
        self._blueprint = blueprint
        self._packing: Packing | None = None
        self._shunned_until: dict[str, float] = {}
        self._planned_for: object = None

    def first(self, look: Callable[[], list[Node]]) -> list[HostPlan]:
        """The hosts to open with. An autoscaled runtime has none yet, since its nodes may be to come."""
        hostings, placement, nodes = self._blueprint.hostings, self._blueprint.placement, look()
        if self._blueprint.autoscale:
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
            nodes = look()

    def resume(self, hosts: Sequence[HostPlan]) -> None:
        """Plan on from hosts that run."""
        policy = self._blueprint.autoscale
        if policy or not hosts or any(host.packed for host in hosts):
            self._packing = Packing(
                self._blueprint.hostings, [host.name for host in hosts], elastic=bool(policy)
            )
        if policy and self._packing:
            self.demand = Demand(policy, self._packing.apart, self._packing.unlimited(), hosts)

    def staying(self, hosts: Mapping[str, HostPlan]) -> list[HostPlan]:
        return [plan for name, plan in hosts.items() if name not in self.leaving]

    def lost(self, hosts: Mapping[str, HostPlan], alive: Sequence[Node]) -> list[str]:
        """The hosts that will not be back."""
        ids, now = {node.id for node in alive}, time.monotonic()
        self._shunned_until = {node: at for node, at in self._shunned_until.items() if at > now}
        failed, self.failed = self.failed & hosts.keys(), set()
        self._shunned_until |= {hosts[name].node: now + SHUN_SECONDS for name in failed}
        return [
            name for name, plan in hosts.items() if name in failed or (plan.pinned and plan.node not in ids)
        ]

    def changes(
        self, hosts: Mapping[str, HostPlan], nodes: Sequence[Node], doomed: Collection[str]
    ) -> tuple[list[HostPlan], list[HostPlan]]:
        """The hosts to start and to drain. `doomed` are those whose nodes are about to go."""
        drained = [plan for plan in self.staying(hosts) if plan.name in doomed]
        running = [plan for plan in self.staying(hosts) if plan.name not in doomed]
        nodes = [node for node in nodes if node.id not in self._shunned_until]
        wanted = self.demand and (self.demand.cpus, self.demand.replicas, nodes, bool(self.starting))
        situation = [node.id for node in nodes], [plan.name for plan in running], wanted
        started: list[HostPlan] = []
        # What a host reserves shows only once it has started, so until then it could be promised twice.
        unsure = any(plan.resources and plan.name in self.starting for plan in running)
        if self._packing and situation != self._planned_for and not unsure:
            self._planned_for = situation
            if self.demand:
                started, surplus = elastic.changes(
                    self._packing, running, nodes, self.demand.cpus, self.demand.replicas
                )
            else:
                surplus = self._packing.misplaced(running, nodes)
                started = self._packing.missing([plan for plan in running if plan not in surplus], nodes)
            drained += surplus
        self.leaving |= {plan.name for plan in drained}
        return started, drained

    def bundles(self) -> list[tuple[Mapping[str, float], Mapping[str, str]]]:
        """What to ask an autoscaler for, beside CPUs: resources that must fit on one node, and its labels."""
        assert self.demand and self._packing
        special = [each for each in self._packing.labelled() if each.labels]
        for path, count in self.demand.replicas.items():
            hosting = self._packing.apart[path]
            special += [hosting] * (count if hosting.resources else bool(hosting.labels))
        return [(dict(each.resources) or {"CPU": 1}, dict(each.labels)) for each in special]
