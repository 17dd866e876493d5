"""Results as Markdown, with the hardware and the versions that gave them."""

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

import figures
import psutil
from figures import cpu, latency, ratios
from harness import Measurement
from lineup import LINEUP
from schedule import Results

Rounds = Mapping[str, Sequence[Measurement]]  # by contender
#: What was measured, its target, and whether that was met.
Row = tuple[str, str, bool]
Rows = list[list[str]]  # the first is the heading


def render(results: Results) -> str:
    plan, rounds = results.plan, results.rounds
    sections = {
        "Under load": _closed_loop(rounds.get("busy", {})),
        f"Under load, streaming, {plan.chunk_ms:g} ms between chunks": _closed_loop(
            rounds.get("streaming", {})
        ),
        "A lone session": _lone(rounds.get("lone", {})),
        f"At {plan.rate:g} sessions a second, with {plan.model_seconds:g} s a model call": _paced(
            rounds.get("paced", {})
        ),
        "The trial: CPU ms per session, by sessions in flight": _trials(results),
        "Elenco's ratios": _comparisons(results),
    }
    parts = [f"Rounds: {plan.rounds}. Medians, with the range. Ratios are taken within each round."]
    parts += [f"### {title}\n\n{table(rows)}" for title, rows in sections.items() if rows[1:]]
    notes = [f"- Hardware: {hardware()}"]
    for name, versions in results.versions.items():
        notes.append(f"- {name}: {', '.join(map(' '.join, versions.items()))}")
    return "\n\n".join([*parts, "\n".join(notes)])


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return (
        f"{named[1] if named else platform.machine()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()} {platform.release()}"
    )


def _closed_loop(taken: Rounds) -> Rows:
    costs = ["CPU ms per session", "Ratio to stock Agno in memory"]
    return [["Contender", "In flight", *costs, "Sessions per second", "Memory, MB", "Processes"]] + [
        [
            LINEUP[name].label,
            str(rounds[0].load.in_flight),
            spread(map(cpu, rounds), 2),
            spread(ratios(rounds, taken.get("agno-stock", ()), cpu), 2),
            f"{median(each.sessions_per_second for each in rounds):.0f}",
            f"{median(each.memory_mb for each in rounds):.0f}",
            str(max(each.processes for each in rounds)),
        ]
        for name, rounds in taken.items()
    ]


def _lone(taken: Rounds) -> Rows:
    rows = [["Contender", "Median, ms", "p95, ms", "Ratio to stock Agno with SQLite", "Sessions"]]
    for name, rounds in taken.items():
        pooled = [took for each in rounds for took in each.latencies_ms]
        rows.append(
            [
                LINEUP[name].label,
                spread(map(latency, rounds), 1),
                f"{figures.percentile(pooled, 0.95):.1f}",
                spread(ratios(rounds, taken.get("agno-stock-sqlite", ()), latency), 2),
                str(len(pooled)),
            ]
        )
    return rows


def _paced(taken: Rounds) -> Rows:
    kept_up = figures.kept_up(taken)
    rows = [["Contender", "CPU ms per session", "Ratio to stock Agno in memory", "Sessions per second"]]
    for name, rounds in taken.items():
        costs = [spread(map(cpu, rounds), 2), spread(ratios(rounds, kept_up.get("agno-stock", ()), cpu), 2)]
        rate = f"{median(each.sessions_per_second for each in rounds):.1f}"
        rows.append([LINEUP[name].label, *(costs if name in kept_up else ["not sustained", "-"]), rate])
    return rows


def _trials(results: Results) -> Rows:
    levels = results.plan.trial
    return [["Contender", "Measure", *map(str, levels)]] + [
        [LINEUP[name].label, measure, *(f"{costs[n]:.2f}" if n in costs else "not tried" for n in levels)]
        for measure, tried in results.trials.items()
        for name, costs in tried.items()
    ]


def _comparisons(results: Results) -> Rows:
    return [["Measure", "Peer", "Elenco's ratio", "In each round"]] + [
        [what, LINEUP[peer].label, spread(each_round, 3), ", ".join(f"{ratio:.3f}" for ratio in each_round)]
        for what, peer, each_round in figures.comparisons(results)
    ]


def verdicts(rows: Iterable[Row], *, judged: bool = True) -> str:
    body = [
        [text, target, ("met" if met else "missed") if judged else "not judged"] for text, target, met in rows
    ]
    return f"{table([['Measured', 'Target', 'Result'], *body])}\n\n- Hardware: {hardware()}"


def table(rows: Rows) -> str:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def spread(values: Iterable[float], digits: int) -> str:
    if not (ordered := sorted(values)):
        return "-"
    middle = f"{median(ordered):.{digits}f}"
    return f"{middle} ({ordered[0]:.{digits}f} to {ordered[-1]:.{digits}f})" if ordered[1:] else middle
