"""The program that holds the runtime dies, with or without its cluster. And a host that cannot be kept."""

import asyncio
import json
import os
import re
import signal
from collections import Counter
from contextlib import suppress

import psutil
from callers import calling_program, joining
from support.gates import until
from support.scripts import calling, delegating_to

import elenco as e

PROGRAM = """
    import json

    HERE = Path.cwd()  # a joined cluster's hosts work elsewhere

    def did(what):
        with open(HERE / "tally", "a") as file:
            print(what, file=file)

    async def charge(ctx: e.Context) -> int:
        did("charge")
        return await ctx.state.incr("charges")

    async def ship(ctx: e.Context) -> str:
        await ctx.state.incr("parcels")
        did(f"ship {ctx.idempotency_key}")
        while not (HERE / "open").exists():
            await asyncio.sleep(0.01)
        return "shipped"

    def think(prompt):
        done = [message.content for message in prompt.own if message.role == "tool"]
        did("model")
        return " ".join(done) if len(done) == 2 else e.call_tool(["charge", "ship"][len(done)])

    clerk = e.Agent("clerk", model=e.ScriptedModel(think), tools=[charge, ship])
    flow = e.Workflow("flow", steps=[clerk])

    async def first(**options):
        async with e.Runtime(flow, **options) as rt:
            await rt.start("go", run_id="job", session_id="s")
            await rt.start("go", run_id="queued", session_id="s")
            print(json.dumps([actor.pid for actor in await rt.actors()]), flush=True)
            await asyncio.Event().wait()

    async def second():
        async with e.Runtime(flow, engine="inline") as rt:
            results = [await (await rt.attach(run)).result() for run in ("job", "queued")]
            print(json.dumps([[(r.output, r.usage.model_calls) for r in results], await rt.state("s")]))

    asyncio.run(second() if sys.argv[1] == "second" else first(address=sys.argv[2] or None))
"""


def ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


async def dies_and_is_succeeded(*, address="", everything=False):
    async with calling_program() as caller:
        tally, out = caller.work / "tally", caller.folder / "out"
        caller.start(PROGRAM, "first", address, **(joining() if address else {}))
        await caller.reaches(lambda: tally.exists() and "ship" in tally.read_text() and out.read_text())
        for process in caller.processes() if everything else [caller.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        code, pids, _ = await caller.finish()
        assert code == -signal.SIGKILL
        await until(lambda: all(map(ended, json.loads(pids))))

        (caller.work / "open").touch()
        caller.start(PROGRAM, "second")
        code, line, notice = await caller.finish()
        assert code == 0, notice
        # Which notice is given depends on whether the dead program's lease ran out before this one opened.
        at_opening = r"elenco: resuming 1 unfinished run of 'flow' from .*flow\.db\.\n"
        later = "resuming the runs of a runtime that has died: 1 of 'flow'\n"
        assert notice == later or re.fullmatch(at_opening, notice), notice
        assert json.loads(line) == [[["1 shipped", 3], ["2 shipped", 3]], {"charges": 2, "parcels": 2}]
        done = Counter(tally.read_text().splitlines())
        # Only the tool in flight ran again, and under the same key.
        assert (done.pop("model"), done.pop("charge"), list(done.values())) == (6, 2, [2, 1])


async def test_the_next_program_finishes_the_runs_of_a_killed_one(cluster):
    async with asyncio.TaskGroup() as deaths:  # together, so that their leases run out at once
        deaths.create_task(dies_and_is_succeeded())
        deaths.create_task(dies_and_is_succeeded(everything=True))
        deaths.create_task(dies_and_is_succeeded(address=cluster.address))


async def test_a_parent_hears_of_a_spent_restart_budget_and_carries_on(on_ray, tally):
    @e.actor
    async def fragile(ctx, message):
        tally.add("death")
        os.kill(os.getpid(), signal.SIGKILL)

    async with on_ray(
        e.Team("desk", model=delegating_to("fragile"), members=[fragile]), max_restarts=0
    ) as rt:
        result = await rt.run("go")
    assert "desk/fragile failed. its host died" in result.output and tally.entries == ["death"]
    assert [type(node.error) for node in result.tree.walk() if node.name == "fragile"] == [e.HostLost]


async def test_a_spent_restart_budget_does_not_let_a_guarded_tool_run_again_unasked(on_ray, tally):
    @e.tool(on_crash="pause")
    def pay() -> str:
        tally.add("paid")
        if len(tally.entries) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "paid"

    clerk = e.Agent("clerk", model=calling(e.call_tool("pay")), tools=[pay])
    async with on_ray(e.Workflow("flow", steps=[clerk], max_retries=1), max_restarts=0) as rt:
        result = await rt.run("go")
    assert (tally.entries, [pause.kind for pause in result.pauses]) == (["paid"], ["unknown_outcome"])
