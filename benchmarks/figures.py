"""What the measurements come to, and whether that meets the targets."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from harness import Measurement
from lineup import LINEUP, OURS
from schedule import Results

Figure = Callable[[Measurement], float]


class Target(NamedTuple):
    what: str
    peer: str
    limit: float
    ratios: list[float]  # of Elenco to the peer, in each round

    @property
    def met(self) -> bool:
        return median(self.ratios) <= self.limit


def cpu(taken: Measurement) -> float:
    return taken.cpu_ms


def latency(taken: Measurement) -> float:
    return median(taken.latencies_ms)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def sustained(rounds: Sequence[Measurement]) -> bool:
    """A contender that falls behind ends late, and so at a lower rate than the one offered."""
    return median(each.sessions_per_second / each.load.rate for each in rounds) >= 0.95


def ratios(own: Sequence[Measurement], other: Sequence[Measurement], figure: Figure) -> list[float]:
    """Within a round, so that a machine that drifts moves both sides."""
    return [figure(a) / figure(b) for a, b in zip(own, other, strict=False) if figure(b)]


def targets(results: Results) -> list[Target]:
    """Those for which both sides ran."""
    busy = results.rounds.get("busy", {})
    stored = [name for name in busy if LINEUP[name].store and name != OURS]
    best = min(stored, key=lambda name: median(map(cpu, busy[name])), default="")
    wanted = [
        ("CPU per session", "busy", cpu, "agno", 0.5),
        (f"CPU per session, against the best of {len(stored)} with a store", "busy", cpu, best, 0.2),
        ("CPU per session, streaming", "streaming", cpu, "agno", 0.5),
        ("A lone session's median latency", "lone", latency, "agno-sqlite", 1.0),
    ]
    found = []
    for what, measure, figure, peer, limit in wanted:
        taken = results.rounds.get(measure, {})
        if each_round := ratios(taken.get(OURS, ()), taken.get(peer, ()), figure):
            found.append(Target(what, peer, limit, each_round))
    return found
