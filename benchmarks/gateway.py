"""Measure what the HTTP gateway holds, and what it adds to a session's CPU. README.md has the method."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import figures
import harness
import psutil
import report
import uvloop
import workload
from checks import BenchmarkError, check_answers, check_calls, check_store
from contenders.gateway import Customers, gateway
from harness import Measurement, control
from lineup import GATEWAY, LINEUP, OURS
from loads import Load, drive
from process_tree import ProcessTree, memory_of
from report import Row
from scratch import scratch_folder

from elenco.cluster.runtime.tuning import allow_many_connections

MAX_RATIO = 1.5
WARM_UP = 50
PATIENCE_SECONDS = 300


class Size(NamedTuple):
    streams: int
    rounds: int
    seconds: float
    in_flight: int


FULL, QUICK = Size(2_000, 5, 7.5, 500), Size(100, 1, 0.5, 20)


def streams(url: str, size: Size) -> Iterator[Row]:
    with scratch_folder() as folder:
        own, whole = uvloop.run(_hold_streams(url, store := Path(folder, "desk.db"), size.streams))
        check_store(store, range(WARM_UP + size.streams))
    text = (
        f"{size.streams:,} streams open at once, and all finished: {own / size.streams / 1e3:.0f} KB each in "
        f"the gateway, and {whole / size.streams / 1e3:.0f} KB with their runs"
    )
    yield text, f"{FULL.streams:,} streams", size.streams >= FULL.streams


async def _hold_streams(url: str, store: Path, count: int) -> tuple[int, int]:
    """The memory that they add to the gateway's process, and to all processes."""
    async with gateway(url, store) as customers, asyncio.timeout(PATIENCE_SECONDS):
        done = await drive(customers.stream, Load(0, WARM_UP), 0)
        before = _memory(customers)
        control(url, "hold")
        serving = asyncio.create_task(drive(customers.stream, Load(0, count), WARM_UP))
        while min(await asyncio.to_thread(control, url, "hold"), customers.open_streams) < count:
            if (await asyncio.wait([serving], timeout=0.2))[0]:
                raise BenchmarkError(f"the streams ended before all were open: {serving.exception()!r}")
        held = _memory(customers)
        control(url, "release")
        done += await serving
    sessions = range(WARM_UP + count)
    check_answers({session: text for session, text, _ in done}, sessions, workload.expected_stream)
    check_calls(dict(control(url, "count")), sessions)
    return held[0] - before[0], held[1] - before[1]


def _memory(customers: Customers) -> tuple[int, int]:
    return memory_of(psutil.Process(customers.pid)), ProcessTree(customers.pid).sample_memory()


def cpu(url: str, size: Size) -> Iterator[Row]:
    sides = [GATEWAY, LINEUP[OURS]]
    loads = {"unstreamed": Load(size.seconds, size.in_flight)}
    loads["streamed"] = replace(loads["unstreamed"], stream=True)
    taken: dict[str, list[list[Measurement]]] = {name: [[], []] for name in loads}
    for number in range(size.rounds):
        for side in (number % 2, 1 - number % 2):
            with harness.running(sides[side], url) as contender:
                for name, load in loads.items():
                    contender.measure(replace(load, seconds=load.seconds / 10))  # opens every connection
                    taken[name][side].append(found := contender.measure(load))
                    progress = f"Round {number + 1}, {sides[side].label}, {name}: {found.cpu_ms:.2f} CPU ms"
                    print(progress, file=sys.stderr)
    for name, (served, direct) in taken.items():
        ratios = figures.ratios(served, direct, figures.cpu)
        through, without = (median(map(figures.cpu, each)) for each in (served, direct))
        text = (
            f"CPU per session, {name}: {through:.2f} ms through the gateway and {without:.2f} ms directly, "
            f"a ratio of {report.spread(ratios, 2)}"
        )
        yield text, f"at most {MAX_RATIO:g}", median(ratios) <= MAX_RATIO


def main() -> None:
    trials = {each.__name__: each for each in (streams, cpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials), help="trials to run")
    parser.add_argument("--quick", action="store_true", help="only see that it works, and judge nothing")
    options = parser.parse_args()
    allow_many_connections()  # the server and the contenders inherit this
    try:
        with harness.model_server() as url:
            rows = [
                row for name in options.only for row in trials[name](url, QUICK if options.quick else FULL)
            ]
    except BenchmarkError as error:
        sys.exit(str(error))
    print(report.verdicts(rows, judged=not options.quick))
    sys.exit(not (options.quick or all(met for *_, met in rows)))


if __name__ == "__main__":
    main()
