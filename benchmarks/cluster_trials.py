"""The trials of `cluster.py`. Each runs in a process of its own, and prints its figures as JSON."""

import asyncio
import contextlib
import io
import os
import re
import runpy
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import environments
import workload
from checks import BenchmarkError, check_answers, check_equal
from cluster_meter import Deployment, deployment
from harness import control, serve_trial
from loads import Load, drive
from nodes import LocalCluster, local_cluster
from scratch import scratch_folder

from elenco import Result, Runtime

Figures = dict[str, Any]
IN_FLIGHT = 500
MODEL_SECONDS = 0.25
NODE_CPUS = 2
HELD_SESSIONS = 40
LATER_SESSIONS = 10
PATIENCE_SECONDS = 120


async def paced(
    url: str, store: str, hosts: int, rates: Sequence[float], seconds: float, rounds: int, delay_ms: float
) -> Figures:
    """What the processes use with no load, and in each round at each rate."""
    with local_cluster([hosts]):
        async with deployment(url, store, hosts) as opened:
            if opened.database:
                opened.database.proxy.set_delay(delay_ms)
            loads = [Load(seconds, rate=rate, model_seconds=MODEL_SECONDS) for rate in rates]
            loaded = [[await opened.measure(load) for _ in range(rounds)] for load in loads]
            return {"loaded": loaded, "idle": await opened.idle(2 * seconds)}


async def saturated(url: str, hosts: int, seconds: float, rounds: int, delay_ms: float) -> Figures:
    """Full batches, with the proxy's delay off and on. The two take turns to go first."""
    delays = {"near": 0, "far": delay_ms}
    found: Figures = {"near": [], "far": [], "round_trip_ms": {}}
    with local_cluster([hosts]):
        async with deployment(url, "postgresql", hosts) as opened:
            assert opened.database
            for name, delay in delays.items():
                opened.database.proxy.set_delay(delay)
                found["round_trip_ms"][name] = opened.database.round_trip_ms()
            await opened.serve(Load(0, IN_FLIGHT))  # opens every connection
            for number in range(rounds):
                for name in sorted(delays, reverse=number % 2 == 0):
                    opened.database.proxy.set_delay(delays[name])
                    found[name].append(await opened.measure(Load(seconds, IN_FLIGHT)))
    return found


async def node_loss(url: str, rounds: int) -> list[Figures]:
    found = []
    with local_cluster([NODE_CPUS] * 2) as cluster:
        async with deployment(url, "sqlite", 2 * NODE_CPUS) as opened:
            control(url, "delay?seconds=0")
            for number in range(rounds):
                if number:
                    await _add_node(opened.runtime, cluster)
                first = 1_000 + number * (HELD_SESSIONS + LATER_SESSIONS)  # past the warm-up's
                async with asyncio.timeout(PATIENCE_SECONDS):
                    found.append(await _lose_node(opened, cluster, url, first))
    return found


async def _add_node(runtime: Runtime, cluster: LocalCluster) -> None:
    cluster.add(NODE_CPUS)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while (
            len({each.pid for each in await runtime.actors() if each.node_id in cluster.workers}) < NODE_CPUS
        ):
            await asyncio.sleep(0.2)
    await asyncio.sleep(1)


async def _lose_node(opened: Deployment, cluster: LocalCluster, url: str, first: int) -> Figures:
    [victim] = cluster.workers
    kinds = {each.kind for each in await opened.runtime.actors() if each.node_id == victim}
    check_equal("what the node holds", kinds, {"actor"})
    control(url, "hold")
    held = asyncio.create_task(drive(opened.ask, Load(0, HELD_SESSIONS), first))
    while not held.done() and control(url, "hold") < HELD_SESSIONS:
        await asyncio.sleep(0.05)

    killed = time.perf_counter()
    cluster.kill(victim)
    control(url, "release")
    done = await drive(opened.ask, Load(0, LATER_SESSIONS), first + HELD_SESSIONS) + await held
    seconds = time.perf_counter() - killed

    sessions = range(first, first + HELD_SESSIONS + LATER_SESSIONS)
    check_answers({session: answer for session, answer, _ in done}, sessions, workload.expected_answer)
    if not (cut := sum(calls > workload.CALLS_PER_SESSION for _, calls in control(url, "count"))):
        raise BenchmarkError("no model call was made again, so the node held no work.")
    return {"seconds": seconds, "cut": cut}


def readme(url: str) -> Figures:
    """Run the README's first example as it is written, and note the time of each stage."""
    example = re.findall(r"```python\n(.*?)```", (environments.HERE.parent / "README.md").read_text(), re.S)[
        0
    ]
    os.environ.update(OPENAI_BASE_URL=f"{url}/readme", OPENAI_API_KEY="none")
    times: dict[str, float] = {}
    run = Runtime.run

    def watch_ray() -> None:
        # Importing Ray here would load it before Elenco has set it up.
        while not getattr(sys.modules.get("ray"), "is_initialized", bool)():
            time.sleep(0.01)
        times["up"] = time.perf_counter()

    async def timed_run(*arguments: Any, **options: Any) -> Result:
        result = await run(*arguments, **options)
        times["answered"] = time.perf_counter()
        return result

    with scratch_folder() as folder, contextlib.chdir(folder), mock.patch.object(Runtime, "run", timed_run):
        Path("app.py").write_text(example)
        threading.Thread(target=watch_ray, daemon=True).start()
        began = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(f"{folder}/app.py", run_name="__main__")
        printed = time.perf_counter()
    check_equal("the example's output", output.getvalue(), "ord-1 shipped on Monday\n")
    return {
        "ray": times["up"] - began,
        "answer": times["answered"] - times["up"],
        "close": printed - times["answered"],
    }


if __name__ == "__main__":
    serve_trial(paced, saturated, node_loss, readme)
