import asyncio

import pytest
from support.scripts import broadcasting, calling, delegating_to, desk, saying

import elenco as e
from elenco.testing import check_replay


async def test_nested_teams_recover_from_any_step():
    async def lookup(ctx: e.Context, order_id: str) -> str:
        await ctx.state.incr("lookups")
        await ctx.emit("looked")
        return ctx.idempotency_key

    router = e.Team("router", model=delegating_to("a"), members=[saying("a")], mode="route")
    panel = e.Team("panel", model=broadcasting(), members=[desk(lookup), router], mode="broadcast")
    result, recoveries = await check_replay(panel, "go")
    assert result.output.endswith("router: a(go)") and recoveries > 30


async def test_plain_asyncio_tasks_replay_to_their_own_results():
    @e.actor
    async def root(ctx, message):
        async def branch(name, delay):
            first = await ctx.step("first", asyncio.sleep, delay, name)
            return await ctx.step("second", lambda: first * 2)

        slow = asyncio.create_task(branch("s", 0.03))
        return await asyncio.gather(slow, branch("q", 0)), await branch("m", 0)

    result, _ = await check_replay(root, "go")
    assert result.output == (["ss", "qq"], "mm")


async def test_a_recorded_failure_and_a_timeout_are_replayed_not_retried():
    @e.actor
    async def stuck(ctx, message):
        await asyncio.Event().wait()

    @e.actor(members=[stuck])
    async def root(ctx, message):
        errors = []
        for work in (lambda: int("x"), lambda: ctx.ask(stuck, "hi")):
            try:
                await ctx.step("try", work, timeout=0.05)
            except e.ElencoError as error:
                errors.append(type(error).__name__)
        return errors

    result, _ = await check_replay(root, "go")
    assert result.output == ["ActorError", "TimedOut"]
    assert [node.status for node in result.tree.walk() if node.name == "stuck"] == ["cancelled"]


@pytest.mark.parametrize("on_crash", ["retry", "pause"])
async def test_a_tool_that_was_cut_short(inline, tally, gate, on_crash):
    @e.tool(on_crash=on_crash)
    async def pay(ctx: e.Context) -> str:
        tally.add(ctx.idempotency_key)
        await gate.wait()
        return "paid"

    clerk = e.Agent("clerk", model=calling(e.call_tool("pay")), tools=[pay])
    async with inline(clerk) as rt:
        await rt.start("go", run_id="job")
        await tally.reaches(1)
    gate.open()
    async with inline(clerk) as rt:
        run = await rt.attach("job")
        if on_crash == "pause":
            (pause,) = (await run.result()).pauses
            assert (pause.kind, len(tally.entries)) == ("unknown_outcome", 1)
            await run.answer(pause.id, approve=True)
        assert (await run.result()).output == "paid"
    first, second = tally.entries
    assert first == second


async def test_a_question_inside_a_guarded_tool_is_not_taken_for_a_crash(inline):
    @e.tool(on_crash="pause")
    async def confirm(ctx: e.Context) -> str:
        return (await ctx.pause("colour", "Which colour?")).value

    async with inline(e.Agent("clerk", model=calling(e.call_tool("confirm")), tools=[confirm])) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id, value="red")
        assert (await run.result()).output == "red"
