"""Drained runs finish, or are handed on between two steps."""

import asyncio
import signal
import sys

import pytest
from support.gates import until
from support.scripts import desk

import elenco as e


async def test_a_drain_refuses_new_runs_and_lets_the_others_finish(inline, tally, gate):
    async def lookup(order_id: str) -> str:
        tally.add(order_id)
        await gate.wait()
        return "shipped"

    async with inline(desk(lookup)) as rt:
        first, queued = [await rt.start(order, session_id="ana") for order in ("o1", "o2")]
        await tally.reaches(1)
        draining = asyncio.create_task(rt.drain())
        await rt.state("ana")
        with pytest.raises(e.Overloaded, match="draining"):
            await rt.run("o3")
        gate.open()
        await draining
        assert ((await first.result()).output, tally.entries) == ("shipped", ["o1"])
        async with inline(desk(lookup)) as successor:
            assert (await (await successor.attach(queued.id)).result()).output == "shipped"
    assert tally.entries == ["o1", "o2"]


async def test_an_endless_run_is_handed_on_with_no_step_cut_short(runtime, inline, tally, gate):
    async def pay(step):
        tally.add(f"{step.previous_step_content or 0} began")
        await asyncio.sleep(0.3)
        tally.add(f"{step.previous_step_content or 0} ended")
        return (step.previous_step_content or 0) + 1

    payments = e.Loop([pay], end_condition=lambda _: gate.path.exists(), max_iterations=1000)
    flow = e.Workflow("flow", steps=[e.Steps(payments, name="outer")])
    async with runtime(flow, drain_timeout=4) as rt:
        run = await rt.start(0)
        await tally.reaches(1)
        await rt.drain()
        held = tally.entries
    assert tally.entries == held and held[-1].endswith("ended")
    gate.open()
    async with inline(flow) as rt:
        count = (await (await rt.attach(run.id)).result()).output
    assert tally.entries == [f"{n} {what}" for n in range(count) for what in ("began", "ended")]


PROGRAM = """
    seconds = float(sys.argv[2])

    def wait() -> str:
        Path("waiting").touch()
        time.sleep(seconds)
        return "done"

    options = {"store": "sqlite:///runs.db", "engine": sys.argv[3], "drain_timeout": 4}

    async def main():
        async with e.Runtime(agent(wait), **options) as rt:
            print((await rt.run("go", run_id="job")).output)
            await asyncio.Event().wait()  # as a server would

    e.run_sync(agent(wait), "go", run_id="job", **options) if sys.argv[1] == "sync" else asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("style", "seconds", "engine", "printed", "status"),
    [
        ("async", "0.5", "inline", "done\n", "completed"),
        ("sync", "0.5", "inline", "", "completed"),
        pytest.param("async", "600", "ray", "", "running", marks=pytest.mark.ray),
    ],
)
async def test_sigterm_drains_and_then_ends_the_program(caller, style, seconds, engine, printed, status):
    caller.start(PROGRAM, style, seconds, engine)
    await caller.reaches((caller.work / "waiting").exists)
    caller.process.terminate()
    assert await caller.finish() == (-signal.SIGTERM, printed, "")
    await until(lambda: not caller.processes())
    assert not caller.leftovers()
    onlooker = e.Agent("onlooker", model=e.ScriptedModel("hi"))
    async with e.Runtime(onlooker, store=f"sqlite:///{caller.work}/runs.db", engine="inline") as rt:
        assert [run.status for run in (await rt.runs()).items] == [status]


ON_ONE_CORE = """
    from elenco.cluster.runtime import termination

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    termination.RESULT_GRACE_SECONDS = 0

    async def main():
        async with e.Runtime(e.Agent("a", model=e.ScriptedModel("hi")), engine="inline"):
            signal.raise_signal(signal.SIGTERM)
            await asyncio.Event().wait()

    for _ in range(20):
        if not os.fork():
            signal.alarm(5)
            asyncio.run(main())
        print(signal.Signals(os.wait()[1]).name, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can hold a process to one core")
async def test_sigterm_ends_a_program_whose_threads_share_one_core(caller):
    assert await caller.run(ON_ONE_CORE) == ["SIGTERM"] * 20


async def test_a_programs_own_handler_is_left_alone(inline):
    root = e.Agent("root", model=e.ScriptedModel("hi"))
    before = signal.getsignal(signal.SIGTERM)
    async with inline(root):
        assert signal.getsignal(signal.SIGTERM) != before
    assert signal.signal(signal.SIGTERM, own := lambda *_: None) == before
    try:
        async with inline(root):
            assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)
