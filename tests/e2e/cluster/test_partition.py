"""A host is cut off by a real partition, works on, and comes back after its work was given to another."""

import asyncio
import json
import os
import sys
from pathlib import Path

import psutil
import pytest
from callers import joining
from support.gates import Gate, Tally, until
from two_nodes import ADDRESS, TwoNodes, isolated, side

import elenco as e

PROGRAM = """
    from test_partition import story

    asyncio.run(story())
"""
# A host gives up a run at its first refusal, so each kind of late write needs a run of its own.
LATE_WRITES = ("result", "incr")
LINK_PORT = 21_000


def clerk(effects, gates):
    """An agent whose tool adds 1 to a total: after its gate if the message is "incr", or else before."""

    async def work(ctx: e.Context, job: str) -> str:
        late, _ = job.split("-")
        if late != "incr":
            await ctx.state.incr("total")
        effects.add(f"{job} {side()} began")
        await gates[side(), late].wait()
        effects.add(f"{job} {side()} worked")
        if late == "incr":
            try:
                await ctx.state.incr("total")
            except asyncio.CancelledError:
                effects.add(f"{job} {side()} was refused")
                raise
            effects.add(f"{job} {side()} counted")
        return side()

    def answer(prompt):
        effects.add(f"{prompt.user} {side()} answered")
        return f"{prompt.results[0]} tool, {side()} model"

    model = e.ScriptedModel(lambda prompt: e.call_tool("work", job=prompt.user), answer)
    return e.Agent("clerk", model=model, tools=[work], replicas=2)


async def story():
    """Runs in the near network, and prints what became of each run."""
    effects = Tally(Path("effects").resolve())
    gates = {
        (where, late): Gate(Path(f"{where}-{late}").resolve())
        for where in ("near", "far")
        for late in (*LATE_WRITES, "new")
    }
    runs = {}

    async def seen(*any_of):
        try:
            await until(lambda: not set(any_of).isdisjoint(effects.entries))
        except TimeoutError:
            raise AssertionError(f"none of {any_of} is among {effects.entries}") from None

    async def start_on_far(kind):
        """Runs go to the least busy replica, so one of the first few goes far. The rest stay near."""
        for job in (f"{kind}-{number}" for number in range(4)):
            runs[job] = await rt.start(job, session_id=job)
            await seen(f"{job} near began", f"{job} far began")
            if f"{job} far began" in effects.entries:
                return job
        raise AssertionError(f"the far node was given no run: {effects.entries}")

    async def processes():
        return {(actor.kind, side(actor.pid)): psutil.Process(actor.pid) for actor in await rt.actors()}

    nodes = TwoNodes()
    await nodes.start()
    async with e.Runtime(clerk(effects, gates), address=ADDRESS, host_timeout=4) as rt:
        old_host = (await processes())["actor", "far"]
        jobs = {late: await start_on_far(late) for late in LATE_WRITES}

        nodes.cut()
        for job in jobs.values():
            await seen(f"{job} near began")

        # A link keeps its order, so a reply to the incr shows that the result has arrived too.
        gates["far", "result"].open()
        await seen(f"{jobs['result']} far worked")
        gates["far", "incr"].open()
        await seen(f"{jobs['incr']} far worked")

        # The fence must be all that is left to stop these writes. So they arrive while the successor
        # is still at work, and ahead of Ray's order to kill the old host, which waits at the cut too.
        nodes.heal_port(LINK_PORT)
        await seen(f"{jobs['incr']} far was refused", f"{jobs['incr']} far counted")
        nodes.heal()
        for late in LATE_WRITES:
            gates["near", late].open()
        for run in runs.values():
            await run.result()

        await until(lambda: not old_host.is_running())
        async with asyncio.timeout(60):
            while ("actor", "far") not in await processes():
                await asyncio.sleep(0.1)
        jobs["new"] = await start_on_far("new")
        for gate in gates.values():
            gate.open()

        outcomes = {}
        for job, run in runs.items():
            outcomes[job] = {
                "output": (await run.result()).output,
                "state": await rt.state(job),
                "effects": [line.partition(" ")[2] for line in effects.entries if line.split()[0] == job],
            }
    print(json.dumps({kind: outcomes.pop(job) for kind, job in jobs.items()} | {"others": outcomes}))


@pytest.mark.ray
async def test_a_host_that_comes_back_from_a_partition_is_refused(caller):
    variables = joining() | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # or a node stays on loopback, and none can join it
        "ELENCO_LINK_PORTS": f"{LINK_PORT}-{LINK_PORT}",
        "RAY_AUTH_MODE": "token",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    (report,) = await caller.run(PROGRAM, under=isolated(), **variables)
    runs = json.loads(report)

    once = {"output": "near tool, near model", "state": {"total": 1}}
    handed_over, finished = ["far began", "near began", "far worked"], ["near worked", "near answered"]
    assert {late: runs[late] for late in LATE_WRITES} == {
        "result": once | {"effects": [*handed_over, *finished]},  # and no model call from far
        "incr": once
        | {"effects": [*handed_over, "far was refused", "near worked", "near counted", "near answered"]},
    }
    assert runs["new"] == {
        "output": "far tool, far model",
        "state": {"total": 1},
        "effects": ["far began", "far worked", "far answered"],
    }
    for job, other in runs["others"].items():
        assert other.pop("effects").count("near began") == 1 and other == once, job
    assert not caller.processes()
