"""What holds on both engines."""

import asyncio
import threading
from dataclasses import dataclass

import pytest
from support.scripts import calling, desk, saying

import elenco as e


async def test_sessions_run_together_and_stay_apart(runtime, tally, gate):
    async def lookup(ctx: e.Context, order_id: str) -> str:
        tally.add(order_id)
        await gate.wait()
        await ctx.state.append("orders", order_id)
        return f"{order_id} shipped"

    async with runtime(desk(lookup)) as rt:
        results = asyncio.gather(*(rt.run(f"o{n}", session_id=f"s{n}") for n in range(60)))
        await tally.reaches(60)
        gate.open()
        for n, result in enumerate(await results):
            assert (result.output, result.usage.model_calls) == (f"o{n} shipped", 4)
            assert await rt.state(f"s{n}") == {"orders": [f"o{n}"]}


async def test_concurrent_state_changes_are_all_kept(runtime):
    async def count(ctx, message):
        await asyncio.gather(*(ctx.state.incr("added") for _ in range(20)))
        await ctx.gather(*(ctx.state.update("updated", lambda n: n + 1, 0) for _ in range(10)))

    counters = [e.actor(name=name)(count) for name in "ab"]

    @e.actor(members=counters)
    async def root(ctx, message):
        await ctx.gather(*(ctx.ask(counter, None) for counter in counters * 2))

    async with runtime(root) as rt:
        assert (await rt.run("go", session_id="s")).status == "completed"
        assert await rt.state("s") == {"added": 80, "updated": 40}


async def test_a_blocked_sync_tool_stalls_no_other_session_and_can_use_state(runtime, tally, gate):
    def lookup(ctx: e.Context, order_id: str) -> str:
        tally.add(order_id)
        while order_id == "slow" and not gate.path.exists():
            threading.Event().wait(0.01)
        return f"{order_id} {ctx.state.incr('lookups', 2)}"

    async with runtime(desk(lookup)) as rt:
        slow = await rt.start("slow")
        await tally.reaches(1)
        assert (await rt.run("quick")).output == "quick 2"
        gate.open()
        assert (await slow.result()).output == "slow 2"


async def test_a_pause_outlives_its_runtime_and_acts_once(runtime, tally):
    @e.tool(approval=True)
    def lookup(order_id: str) -> str:
        tally.add(order_id)
        return "paid"

    async with runtime(desk(lookup)) as rt:
        (pause,) = (await rt.run("o1", run_id="job")).pauses
    assert (pause.path, pause.name, pause.details) == ("desk/orders", "lookup", {"order_id": "o1"})
    assert not tally.entries

    async with runtime(desk(lookup)) as rt:
        run = await rt.attach("job")
        await asyncio.gather(run.answer(pause.id), run.answer(pause.id))
        with pytest.raises(e.RequestError, match="different answer"):
            await run.answer(pause.id, approve=False)
        result = await run.result()
    assert (result.output, result.usage.model_calls, tally.entries) == ("paid", 4, ["o1"])


async def test_cancelling_reaches_a_tool_and_frees_the_session(runtime, tally, gate):
    async def lookup(order_id: str) -> str:
        try:
            tally.add("started")
            await (gate.wait() if order_id == "first" else asyncio.sleep(0))
        except asyncio.CancelledError:
            tally.add("cancelled")
            raise
        return order_id

    async with runtime(desk(lookup)) as rt:
        first = await rt.start("first", session_id="s")
        second = await rt.start("second", session_id="s")
        await tally.reaches(1)
        await first.cancel()
        cancelled = await first.result()
        assert (await second.result()).output == "second"
        await tally.reaches(3)
    assert (cancelled.status, cancelled.usage.model_calls) == ("cancelled", 2)
    assert "cancelled" in tally.entries
    with pytest.raises(e.Cancelled):
        _ = cancelled.output


async def test_an_actor_outside_the_topology_travels_with_its_message(runtime):
    @dataclass
    class Quote:
        cents: int

    @e.actor
    async def pricer(ctx, quote):
        return Quote(quote.cents * 2)

    @e.actor
    async def root(ctx, message):
        team = e.Team("made", model=calling(_delegate("clerk")), members=[saying("clerk")])
        quote = await ctx.ask(pricer, Quote(21))
        return isinstance(quote, Quote), quote.cents, await ctx.ask(team, "hi")

    async with runtime(root) as rt:
        result = await rt.run("go")
    assert result.output == (True, 42, "clerk(task)")
    paths = [node.path for node in result.tree.walk() if node.kind == "actor"]
    assert paths == ["root", "root/pricer", "root/made", "root/made/clerk"]


async def test_an_error_keeps_its_type_and_place_between_actors(runtime):
    @e.actor
    async def leaf(ctx, message):
        return await ctx.step("divide", lambda: 1 / 0)

    @e.actor(members=[leaf])
    async def root(ctx, message):
        return await ctx.ask("leaf", message)

    async with runtime(root) as rt:
        result = await rt.run("go")
    assert result.status == "failed"
    with pytest.raises(e.ActorError, match=r"^root/leaf: ZeroDivisionError: division by zero"):
        _ = result.output


def _delegate(member):
    return e.call_tool("delegate_task_to_member", member_id=member, task="task")
