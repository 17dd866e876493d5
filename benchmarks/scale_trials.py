"""The trials of `scale.py`. Each runs in a process of its own, and prints its figures as JSON."""

import asyncio
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import workload
from checks import BenchmarkError, check_answers, check_calls
from contenders import elenco as desk
from figures import percentile
from harness import control, serve_trial
from process_tree import ProcessTree

from elenco import Actor, OpenAIModel, Overloaded, Runtime, Team, actor

Figures = dict[str, Any]
IN_FLIGHT = 500
FAN_OUT = 10


async def crowd(url: str, store: str, sessions: int) -> Figures:
    """All start at once, and the server answers no member until every one of them is waiting."""
    async with Runtime(desk.team(url), store=f"sqlite:///{store}") as runtime:
        await _serve(runtime, iter(range(sessions, sessions + 50)), 10)
        before = _memory()
        control(url, "hold")
        serving = asyncio.create_task(_serve(runtime, iter(range(sessions)), sessions))
        while not serving.done() and await asyncio.to_thread(control, url, "hold") < sessions:
            await asyncio.sleep(0.2)
        held = _memory()
        control(url, "release")
        await serving
    check_calls(dict(control(url, "count")), range(sessions + 50))
    return {"kb_each": (held - before) / sessions / 1e3, "mb": held / 1e6}


async def hierarchy(url: str, store: str, depth: int) -> Figures:
    @actor
    async def opener(ctx: object, message: object) -> None: ...

    model = OpenAIModel(workload.MODEL, base_url=url, api_key="none")
    leaves = itertools.count()

    def below(name: str, depth: int) -> Actor:
        if not depth:
            return desk.member(f"leaf{next(leaves)}", model)
        members = [below(f"team{number}", depth - 1) for number in range(FAN_OUT)]
        return Team(name, model=model, members=members, mode="broadcast")

    # A first runtime starts Ray, so that Ray's start is not timed. Its processes count as memory.
    async with Runtime(opener, store=f"sqlite:///{store}.opener"):
        sampling = asyncio.create_task(_peak_memory(over := asyncio.Event()))
        began = time.perf_counter()
        root = below("root", depth)
        async with Runtime(root, store=f"sqlite:///{store}") as runtime:
            ready = time.perf_counter()
            result = await runtime.run(workload.question(0))
            ended = time.perf_counter()
            over.set()
            peak = await sampling
            agents = {each.path for each in await runtime.actors() if each.kind == "actor"}
    answered = re.findall(r"leaf(\d+) says: Parcel 0 ", result.output)
    if list(map(int, answered)) != list(range(FAN_OUT**depth)):
        raise BenchmarkError(f"{len(answered)} leaves answered, and not each of {FAN_OUT**depth}.")
    if (calls := dict(control(url, "count"))[0]) != 2 * len(agents):
        raise BenchmarkError(f"{len(agents)} agents made {calls} model calls, and not two each.")
    return {"agents": len(agents), "ready": ready - began, "run": ended - ready, "mb": peak / 1e6}


async def soak(url: str, store: str, runs: int) -> Figures:
    """Ten equal parts, each measured by itself."""
    parts, size = [], runs // 10
    async with Runtime(desk.team(url), store=f"sqlite:///{store}") as runtime:
        for first in range(0, 10 * size, size):
            tree, began = ProcessTree(os.getpid()), time.perf_counter()
            await _serve(runtime, iter(range(first, first + size)), IN_FLIGHT)
            seconds = time.perf_counter() - began
            tree.sample_cpu()
            stored = sum(each.stat().st_size for each in Path(store).parent.iterdir())
            parts.append(
                {
                    "runs": first + size,
                    "ms": 1e3 * seconds / size,
                    "cpu_ms": 1e3 * tree.cpu_seconds / size,
                    "mb": tree.sample_memory() / 1e6,
                    "store_mb": stored / 1e6,
                }
            )
    check_calls(dict(control(url, "count")), range(10 * size))
    return {"parts": parts}


async def overload(url: str, store: str, max_runs: int) -> Figures:
    """Find the peak with a fixed number in flight, then offer twice that on a schedule."""
    numbers = itertools.count()
    ends: list[float] = []
    refusals: list[float] = []
    latencies: list[float] = []

    async def arrive(due: float) -> None:
        try:
            await _ask(runtime, next(numbers))
        except Overloaded:
            refusals.append(time.perf_counter() - due)
        else:
            ends.append(time.perf_counter())
            latencies.append(ends[-1] - due)

    async with Runtime(desk.team(url), store=f"sqlite:///{store}", max_runs=max_runs) as runtime:
        await _serve(runtime, itertools.islice(numbers, IN_FLIGHT), IN_FLIGHT)
        began = time.perf_counter()
        await _serve(runtime, itertools.islice(numbers, 10 * IN_FLIGHT), IN_FLIGHT)
        peak = 10 * IN_FLIGHT / (time.perf_counter() - began)

        # The surplus first fills the runtime, and throughput is counted once it is full.
        filling, counted = max_runs / peak + 5, 30
        began = time.perf_counter()
        async with asyncio.TaskGroup() as arrivals:
            for number in range(int(2 * peak * (filling + counted))):
                if (early := (due := began + number / (2 * peak)) - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                arrivals.create_task(arrive(due))
    if not refusals:
        raise BenchmarkError("nothing was refused, so the runtime was not overloaded.")
    return {
        "peak": peak,
        "rate": sum(filling <= end - began < filling + counted for end in ends) / counted,
        "finished": len(ends),
        "latency": median(latencies),
        "refused": len(refusals),
        "refusal_ms": 1e3 * median(refusals),
        "refusal_p99_ms": 1e3 * percentile(refusals, 0.99),
    }


async def _ask(runtime: Runtime, session: int) -> None:
    result = await runtime.run(workload.question(session), session_id=f"session-{session}")
    check_answers({session: result.output}, range(session, session + 1), workload.expected_answer)


async def _serve(runtime: Runtime, sessions: Iterator[int], in_flight: int) -> None:
    async def customer() -> None:
        for session in sessions:
            await _ask(runtime, session)

    await asyncio.gather(*(customer() for _ in range(in_flight)))


async def _peak_memory(over: asyncio.Event) -> int:
    peak = 0
    while not over.is_set():
        peak = max(peak, await asyncio.to_thread(_memory))
        await asyncio.sleep(1)
    return max(peak, _memory())


def _memory() -> int:
    return ProcessTree(os.getpid()).sample_memory()


if __name__ == "__main__":
    serve_trial(crowd, hierarchy, soak, overload)
