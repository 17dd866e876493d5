"""Packed placement: a host for each core, each with many mailboxes. There is no I/O here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count, cycle, islice

from elenco.actors.kernel.actor import Actor, Hosting
from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.ray import placement
from elenco.cluster.ray.placement import HostPlan, Node

#: Past this many replicas for each of the cluster's CPUs, "auto" packs them.
DEDICATED_PER_CORE = 8


def is_crowded(actors: Mapping[str, Actor], nodes: Sequence[Node]) -> bool:
    cores = max(1, sum(node.cores for node in nodes))
    return sum(actor.hosting.replicas for actor in actors.values()) > DEDICATED_PER_CORE * cores


@dataclass(eq=False)
class _Draft:
    node: str
    mailboxes: list[str] = field(default_factory=list)


class Packing:
    """An actor has a mailbox on every host that suits it, so that a busy one can use them all.

    One that sets `concurrency` has its `replicas` dealt out, or its limit would grow with the cluster.
    One that reserves `resources` keeps hosts of its own, since Ray gives them to a process.
    """

    def __init__(self, actors: Mapping[str, Actor]) -> None:
        self._apart = {path: actor for path, actor in actors.items() if actor.hosting.resources}
        self._hostings = {path: actor.hosting for path, actor in actors.items() if path not in self._apart}
        self._numbers = count(1)

    def plan(self, nodes: Sequence[Node]) -> list[HostPlan]:
        for path, hosting in {_labels(each): (path, each) for path, each in self._hostings.items()}.values():
            placement.require_nodes(path, hosting, nodes)
        return self.missing([], nodes) + placement.replicas(self._apart, nodes)

    def missing(self, running: Sequence[HostPlan], nodes: Sequence[Node]) -> list[HostPlan]:
        """The hosts to start beside those that run. An actor that no node suits waits for one."""
        present = Counter(host.node for host in running if host.packed)
        held = Counter(path for host in running for path in host.mailboxes)
        turns = range(max((node.cores for node in nodes), default=0))
        drafts = [_Draft(n.id) for turn in turns for n in nodes if present[n.id] <= turn < n.cores]
        present.update(draft.node for draft in drafts)
        cores_for = cache(partial(_cores_for, nodes))
        hostings = {**self._hostings, SPAWNED: Hosting()}
        # The limited go first, because hosts that are added for them serve the others too.
        for path, hosting in sorted(hostings.items(), key=lambda item: not _is_limited(item[1])):
            if not (cores := cores_for(_labels(hosting))):
                continue
            short = max(0, (hosting.replicas if _is_limited(hosting) else 1) - held[path])
            suitable = [draft for draft in drafts if draft.node in cores]
            if short and not suitable:  # a host that runs takes no new mailbox
                drafts.append(extra := _Draft(min(cores, key=lambda node: present[node] / cores[node])))
                present[extra.node] += 1
                suitable.append(extra)
            if _is_limited(hosting):
                suitable = list(islice(cycle(sorted(suitable, key=lambda each: len(each.mailboxes))), short))
            for draft in suitable:
                draft.mailboxes.append(path)
        return [
            HostPlan(f"(packed)#{next(self._numbers)}", draft.mailboxes, draft.node, packed=True)
            for draft in drafts
            if draft.mailboxes
        ]


def _is_limited(hosting: Hosting) -> bool:
    return hosting.concurrency != Hosting.concurrency


def _labels(hosting: Hosting) -> frozenset[tuple[str, str]]:
    return frozenset(hosting.labels.items())


def _cores_for(nodes: Sequence[Node], labels: frozenset[tuple[str, str]]) -> dict[str, int]:
    return {node.id: max(1, node.cores) for node in placement.fitting(Hosting(labels=dict(labels)), nodes)}
