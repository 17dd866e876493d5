"""Packed placement: a host for each core, each with many mailboxes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count, cycle, islice

from elenco.actors.api.actor import Hosting
from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.runtime.placement import dedicated
from elenco.cluster.runtime.placement.plans import Hostings, HostPlan, Node, fitting, require_nodes

#: Past this many replicas for each of the cluster's CPUs, "auto" packs them.
MAX_DEDICATED_HOSTS_PER_CORE = 8


def is_crowded(actors: Hostings, nodes: Sequence[Node]) -> bool:
    cores = max(1, sum(node.cores for node in nodes))
    return sum(hosting.replicas for hosting in actors.values()) > MAX_DEDICATED_HOSTS_PER_CORE * cores


@dataclass(eq=False)
class _Draft:
    node: str
    mailboxes: list[str] = field(default_factory=list)


class Packing:
    """An actor has a mailbox on every host that suits it, so that a busy one can use them all.

    One that sets `concurrency` has its `replicas` dealt out, or its limit would grow with the cluster.
    One that reserves `resources` keeps hosts of its own, since Ray gives them to a process. So does one
    with `max_replicas`, if the runtime is `elastic`.
    """

    def __init__(self, actors: Hostings, taken: Sequence[str] = (), *, elastic: bool = False) -> None:
        self.dedicated_actors = {
            path: each for path, each in actors.items() if each.resources or (elastic and each.max_replicas)
        }
        self._hostings = {path: each for path, each in actors.items() if path not in self.dedicated_actors}
        self._by_labels = {_labels(each): (path, each) for path, each in self._hostings.items()}
        numbers = (int(number) for name in taken if (number := name.partition("#")[2]))
        self._numbers = count(max(numbers, default=0) + 1)

    def plan(self, nodes: Sequence[Node]) -> list[HostPlan]:
        for path, hosting in self._by_labels.values():
            require_nodes(path, hosting, nodes)
        return self.missing([], nodes) + dedicated.replicas(self.dedicated_actors, nodes)

    def new_name(self, prefix: str) -> str:
        return f"{prefix}#{next(self._numbers)}"

    def labelled(self) -> Hostings:
        """One packed actor for each set of labels."""
        return dict(self._by_labels.values())

    def unlimited(self) -> list[str]:
        """The mailboxes that more hosts would relieve."""
        return [SPAWNED, *(path for path, hosting in self._hostings.items() if not _is_limited(hosting))]

    def misplaced(self, running: Sequence[HostPlan], nodes: Sequence[Node]) -> list[HostPlan]:
        """The hosts on nodes without CPUs, if all their actors now have somewhere better."""
        better, bare = [node for node in nodes if node.cores], {node.id for node in nodes if not node.cores}
        return [
            host
            for host in running
            if host.packed
            and host.node in bare
            and all(fitting(self._hostings.get(path, Hosting()), better) for path in host.mailboxes)
        ]

    def missing(self, running: Sequence[HostPlan], nodes: Sequence[Node]) -> list[HostPlan]:
        """The hosts to start beside those that run. An actor that no node suits waits for one."""
        present = Counter(host.node for host in running if host.packed)
        held = Counter(path for host in running for path in host.mailboxes)
        core_numbers = range(max((node.cores for node in nodes), default=0))
        drafts = [_Draft(n.id) for core in core_numbers for n in nodes if present[n.id] <= core < n.cores]
        present.update(draft.node for draft in drafts)
        cores_for = cache(partial(_cores_for, nodes))
        hostings = {**self._hostings, SPAWNED: Hosting()}
        # Actors that set `concurrency` go first, because hosts that are added for them serve the others too.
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
            HostPlan(self.new_name("(packed)"), draft.mailboxes, draft.node, packed=True, pinned=True)
            for draft in drafts
            if draft.mailboxes
        ]


def _is_limited(hosting: Hosting) -> bool:
    return hosting.concurrency != Hosting.concurrency


def _labels(hosting: Hosting) -> frozenset[tuple[str, str]]:
    return frozenset(hosting.labels.items())


def _cores_for(nodes: Sequence[Node], labels: frozenset[tuple[str, str]]) -> dict[str, int]:
    return {node.id: max(1, node.cores) for node in fitting(Hosting(labels=dict(labels)), nodes)}
