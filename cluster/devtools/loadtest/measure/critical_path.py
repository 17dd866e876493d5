"""What runs waited for, read from their trees. There is no I/O here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from elenco.actors.client.result import Node
from elenco.cluster.devtools.loadtest.report.figures import CriticalPath

_PARTS = {"model": "model", "tool": "tools", "actor": "runtime", "pause": "runtime"}
#: The clocks of nodes differ, so parts in sequence can seem to overlap by this share.
_OVERLAP_SHARE = 0.1


def critical_path(runs: Sequence[tuple[Node, float]]) -> CriticalPath:
    """The mean time that runs waited for each kind of work, from each run's tree and its latency."""
    means: defaultdict[str, float] = defaultdict(float)
    for root, latency in runs:
        for part, seconds in [*waits(root), ("runtime", max(0, latency - (root.seconds or 0)))]:
            means[part] += seconds / len(runs)
    return CriticalPath(**means)


def waits(node: Node) -> Iterator[tuple[str, float]]:
    """Back from its end: the child that ended last, then the last to end before that began, and so on."""
    own, moment = node.seconds or 0, math.inf
    for child in sorted(node.children, key=_end, reverse=True):
        if child.seconds and _end(child) <= moment + _OVERLAP_SHARE * child.seconds:
            yield from waits(child)
            own, moment = own - child.seconds, child.started
    yield _PARTS.get(node.kind, "steps"), max(0, own)


def _end(node: Node) -> float:
    return node.started + (node.seconds or 0)
