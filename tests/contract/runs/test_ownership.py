"""A run belongs to one program, under one id, and nothing takes it away or mixes it with another."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest
from support.databases import outage
from support.gates import until
from support.scripts import saying

import elenco as e
from elenco.actors.stores import leases
from elenco.cluster.runtime.store_client import writing


async def test_a_reused_id_takes_no_late_record_of_the_deleted_run(inline):
    @e.actor
    async def job(ctx, message):
        made = await ctx.step("work", asyncio.sleep, 0, f"for {message}", effect=False)
        if message == "old":
            worked.set()  # the step's records are still on the host
            await asyncio.Event().wait()
        await ctx.pause("check")
        return made

    worked = asyncio.Event()
    async with inline(job) as rt:
        old = await rt.start("old", run_id="job", session_id="a")
        await worked.wait()
        cancel, delete = old.cancel(), rt.delete_run("job")
        await asyncio.gather(cancel, delete)
        new = await rt.start("new", run_id="job", session_id="b")
        await new.answer((await new.result()).pauses[0].id)
        assert (await new.result()).output == "for new"


async def test_a_handle_on_a_deleted_run_does_not_reach_the_run_that_has_its_id(inline):
    @e.actor
    async def job(ctx, message):
        return message if message == "old" else await ctx.pause("check")

    async with inline(job) as rt:
        old = await rt.start("old", run_id="job")
        await old.result()
        await rt.delete_run("job")
        await rt.run("new", run_id="job")
        for use in (old.cancel, old.peek, old.result):
            with pytest.raises(e.NotFound, match="deleted"):
                await use()
        assert (await (await rt.attach("job")).peek()).status == "paused"


@pytest.mark.parametrize("committed", [False, True])
async def test_a_start_that_fails_is_dropped_or_names_the_run_that_may_exist(inline, monkeypatch, committed):
    async with inline(saying("a")) as rt:
        earlier = await rt.run("so the link is up")
        with outage(monkeypatch, after_the_commit=committed) as lost:
            sent = asyncio.create_task(rt.start("first"))
            await until(lambda: lost.begun and not rt._client.queries.connections[0]._link._sent)
            unknown, dropped = await asyncio.gather(sent, rt.run("second"), return_exceptions=True)
        assert f"Run {unknown.run_id!r} may have started" in str(unknown)
        assert dropped.run_id is None and "Nothing was stored" in str(dropped)
        later = await rt.run("third")
        stored = {run.id for run in (await rt.runs()).items}
        assert stored == {earlier.run_id, later.run_id, *[unknown.run_id] * committed}


async def test_a_start_whose_caller_gave_up_is_not_sent_later(inline, monkeypatch):
    async with inline(saying("a")) as rt:
        with outage(monkeypatch), pytest.raises(TimeoutError):
            await asyncio.wait_for(rt.start("first"), 0.05)
        await rt.run("second")
        assert len((await rt.runs()).items) == 1


PROGRAM = """
import os, sys, time
import elenco as e

async def pay() -> str:
    print("paid", flush=True)
    if os.fork() == 0:  # as a pool of processes does, which may outlive its parent
        sys.stdin.read()
        os._exit(0)
    time.sleep(600)

e.run_sync(e.Agent("a", model=e.ScriptedModel(e.call_tool("pay")), tools=[pay]), "go", run_id="job",
           store=sys.argv[1], engine="inline")
"""


@pytest.mark.parametrize("stopped", [False, True], ids=["blocked", "at a breakpoint"])
async def test_a_live_program_keeps_its_runs_and_a_dead_one_loses_them(store, inline, monkeypatch, stopped):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.05)
    monkeypatch.setattr("elenco.actors.state.service.TICKS_PER_LEASE_CHECK", 1)
    checks, dead_owners = [], leases.Lease.dead_owners
    monkeypatch.setattr(leases.Lease, "dead_owners", lambda *given: checks.append(1) or dead_owners(*given))

    def pay() -> str:
        return "paid again"

    rival = e.Agent("a", model=e.ScriptedModel(e.call_tool("pay"), "Done."), tools=[pay])
    command = [sys.executable, "-c", PROGRAM, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            assert await asyncio.to_thread(program.stdout.readline) == b"paid\n"
            if stopped:
                os.kill(program.pid, signal.SIGSTOP)
            async with inline(rival) as rt, writing(store):
                await until(lambda: len(checks) > 6)
                run = await rt.attach("job")
                assert (await run.peek()).tree.recoveries == []
                program.kill()
                assert (await run.result()).output == "Done."
        finally:
            program.kill()
