"""Try Elenco with many sessions, many agents, many runs and too much load. README.md has the method."""

import argparse
import sys
from collections.abc import Iterator
from statistics import linear_regression, mean
from typing import Any

import harness
import report
from checks import BenchmarkError
from report import Row
from scratch import scratch_folder

from elenco.cluster.runtime.tuning import allow_many_connections


def crowd() -> Iterator[Row]:
    found = _trial("crowd", 10_000)
    text = "10,000 sessions in flight, none failed: {kb_each:.0f} KB each, {mb:,.0f} MB".format(**found)
    yield text, "at most 100 KB each", found["kb_each"] <= 100


def hierarchy() -> Iterator[Row]:
    small, large = _trial("hierarchy", 3), _trial("hierarchy", 4)
    shown = "{agents:,} agents: ready in {ready:.1f} s, one run in {run:.1f} s, {mb:,.0f} MB".format
    yield shown(**small), "ready in 15 s, under 2 GB", small["ready"] <= 15 and small["mb"] < 2_000
    ready, run = (large[each] / small[each] for each in ("ready", "run"))
    text = f"{shown(**large)}. That is {ready:.1f} and {run:.1f} times as long"
    yield text, "at most 12 times as long", max(ready, run) <= 12


def soak() -> Iterator[Row]:
    parts = _trial("soak", 100_000)["parts"]
    # The first part warms up. Three parts are taken together, since one alone is noisy.
    early, late = (
        {key: mean(part[key] for part in some) for key in parts[0]} for some in (parts[1:4], parts[7:])
    )
    warm = parts[2:]
    slope = 1e3 * linear_regression([part["runs"] for part in warm], [part["mb"] for part in warm]).slope
    text = f"100,000 runs, memory: {early['mb']:,.0f} MB early, {late['mb']:,.0f} late, {slope:+.2f} KB a run"
    yield text, "under 0.2 KB a run", slope < 0.2
    for key, what in (("cpu_ms", "CPU ms per run"), ("ms", "ms per run by the clock")):
        text = f"100,000 runs, {what}: {early[key]:.2f} early and {late[key]:.2f} late"
        yield text, "within 10%", late[key] <= 1.1 * early[key]
    first, second = (
        1e3 * (parts[end]["store_mb"] - parts[end - 4]["store_mb"]) / (4 * parts[0]["runs"]) for end in (4, 9)
    )
    text = f"100,000 runs, KB stored per run: {first:.2f} early and {second:.2f} late"
    yield text, "within 10%", second <= 1.1 * first


def overload() -> Iterator[Row]:
    for max_runs in (1_000, 20_000):
        found = _trial("overload", max_runs)
        text = (
            "Twice the peak of {peak:.0f} runs a second, `max_runs={max_runs:_}`: {rate:.0f} a second. All "
            "{finished:,} accepted runs finished, in a median of {latency:.1f} s. {refused:,} were refused, "
            "in a median of {refusal_ms:.0f} ms (p99 {refusal_p99_ms:.0f} ms)"
        ).format(max_runs=max_runs, **found)
        met = found["rate"] >= 0.8 * found["peak"] and found["refusal_ms"] <= 100
        yield text, "within 20% of the peak, and a median refusal in 100 ms", met


def _trial(name: str, size: int) -> Any:
    try:
        with harness.model_server() as url, scratch_folder() as folder:
            return harness.trial("scale_trials", name, url, f"{folder}/scale.db", size)
    except BenchmarkError as error:
        sys.exit(str(error))


def main() -> None:
    trials = {each.__name__: each for each in (crowd, hierarchy, soak, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials), help="trials to run")
    names = parser.parse_args().only
    allow_many_connections()  # the server and the trials inherit this
    rows = [row for name in names for row in trials[name]()]
    print(report.verdicts(rows))
    sys.exit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
