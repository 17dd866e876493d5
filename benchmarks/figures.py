"""What the measurements come to."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from harness import Measurement
from lineup import LINEUP, OURS
from schedule import Results

Figure = Callable[[Measurement], float]


class Comparison(NamedTuple):
    what: str
    peer: str
    ratios: list[float]  # of Elenco to the peer, in each round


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


def kept_up(taken: Mapping[str, Sequence[Measurement]]) -> dict[str, Sequence[Measurement]]:
    return {name: rounds for name, rounds in taken.items() if sustained(rounds)}


def comparisons(results: Results) -> list[Comparison]:
    """Those for which both sides ran."""
    rounds = results.rounds | {"paced": kept_up(results.rounds.get("paced", {}))}
    in_memory = ["agno-stock", "agno"]
    stored = [name for name, peer in LINEUP.items() if peer.store and name != OURS]
    wanted = [
        ("CPU per session, under load", "busy", cpu, in_memory + stored),
        ("CPU per session, streaming", "streaming", cpu, in_memory),
        (f"CPU per session, at {results.plan.rate:g} a second", "paced", cpu, in_memory + stored),
        ("A lone session's median latency", "lone", latency, stored),
    ]
    found = []
    for what, measure, figure, peers in wanted:
        taken = rounds.get(measure, {})
        for peer in peers:
            if each_round := ratios(taken.get(OURS, ()), taken.get(peer, ()), figure):
                found.append(Comparison(what, peer, each_round))
    return found
