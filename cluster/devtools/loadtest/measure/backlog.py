"""Whether runs queue up faster than they are served. There is no I/O here.

It looks at latency by the time that a run was due. The number in flight also grows as a system fills.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import correlation, median

from elenco.cluster.devtools.loadtest.report.figures import Backlog

#: The first runs meet empty queues and cold hosts, so this share of them is left out.
WARMUP_SHARE = 0.2
MIN_RUNS = 8
#: In standard errors. Noise alone seldom gets this far.
MIN_STANDARD_ERRORS = 4
#: Latency must rise by this many seconds, and by this share of itself.
MIN_RISE = 0.1
#: A stable queue wanders too. One that is offered 5% more than it serves rises this much a second.
MIN_RISE_PER_SECOND = 0.05
#: A rise of this many seconds counts, however long it took.
LONG_RISE_SECONDS = 2


def backlog(runs: Iterable[tuple[float, float]]) -> Backlog | None:
    """Compare early and late runs, each given as its due time and its latency. None if they are too few."""
    ordered = sorted(runs)
    if len(ordered := ordered[int(WARMUP_SHARE * len(ordered)) :]) < MIN_RUNS:
        return None
    due, latencies = zip(*ordered, strict=True)
    third = len(ordered) // 3
    earlier, middle, later = map(median, (latencies[:third], latencies[third:-third], latencies[-third:]))
    between = median(due[-third:]) - median(due[:third])
    least = max(MIN_RISE, MIN_RISE * earlier, min(MIN_RISE_PER_SECOND * between, LONG_RISE_SECONDS))
    # One burst raises latency once, and not twice in a row.
    steady = min(middle - earlier, later - middle) > least / 3
    return Backlog(earlier, later, steady and later - earlier > least and _rises(latencies))


def _rises(values: Sequence[float]) -> bool:
    """Spearman's test, which goes by ranks and so is not swayed by a long tail."""
    places = range(len(values))
    rho = correlation(places, sorted(places, key=values.__getitem__))
    return rho * math.sqrt(len(values) - 2) > MIN_STANDARD_ERRORS * math.sqrt(max(0, 1 - rho**2))
