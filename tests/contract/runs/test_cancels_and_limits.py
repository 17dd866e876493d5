"""Stopping a whole tree, bounding what it spends, and letting go of its memory."""

import asyncio
import gc
import json
import secrets
from collections import Counter

import pytest
from aiohttp import web
from support.gates import until
from support.scripts import broadcasting, calling, delegating_to, desk, saying
from support.server import completion, delta

import elenco as e
from elenco.actors.host.activation import Activation
from elenco.actors.state.run_state import RunState


def tree(model, *tools):
    """Three agents on `model`: under two teams, behind a tool, and spawned."""
    deep, behind, spawned = (
        e.Agent(name, model=model, tools=tools) for name in ("deep", "behind", "spawned")
    )

    @e.actor
    async def spawner(ctx, message):
        return await ctx.ask(await ctx.spawn(spawned), message)

    inner = e.Team("inner", model=delegating_to("deep"), members=[deep])
    front = e.Agent("front", model=calling(e.call_tool("behind", task="go")), tools=[behind])
    panel = e.Team("panel", model=broadcasting(), members=[inner, front], mode="broadcast")
    steps = [e.Step("first", lambda step: "kept"), e.Parallel(panel, spawner)]
    return e.Workflow("flow", steps=steps, on_error="skip", max_retries=2)


def note() -> str:
    return "noted"


@pytest.mark.parametrize("stream", [False, True])
async def test_cancelling_closes_every_descendants_connection_and_keeps_its_work(inline, server, stream):
    async def chunks(body):
        if body["messages"][-1]["role"] == "tool":
            yield f"data: {json.dumps(delta(content='so far'))}\n\n".encode()
            hanging.append(None)
            try:
                await asyncio.Event().wait()
            finally:
                hanging.pop()
        call = {"index": 0, "id": "c", "function": {"name": "note", "arguments": "{}"}}
        usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
        yield f"data: {json.dumps(delta('tool_calls', tool_calls=[call]) | usage)}\n\n".encode()

    async def answer(body):
        if stream:
            return web.Response(body=chunks(body), content_type="text/event-stream")
        async for _ in chunks(body):
            pass
        return completion(None, ("c", "note", "{}"))

    hanging, root = [], tree(server.model(answer), note)
    async with inline(root) as owner, inline(root) as other:
        run = await owner.start("go", stream=stream)
        awaited = Counter(model_started=9, text_delta=3 * stream)
        async for event in run.events():
            if not +(awaited := awaited - Counter([event.type])):
                break
        await until(lambda: len(hanging) == 3)
        await (await other.attach(run.id)).cancel()
        await until(lambda: not hanging)  # before closing the runtime would close them anyway
        result = await run.result()
        said = [event.text async for event in run.events() if event.type == "text_delta"]

    assert (result.status, result.usage.model_calls, len(server.bodies)) == ("cancelled", 9, 6)
    assert result.steps[0].content == "kept" and said == ["so far"] * 3 * stream
    leaves = [
        node for node in result.tree.walk() if node.kind == "actor" and node.children[0].input == "test"
    ]
    assert [leaf.usage for leaf in leaves] == [e.Usage(2, 7, 3)] * 3
    for leaf in leaves:
        assert [node.status for node in leaf.walk()] == ["cancelled", "completed", "completed", "cancelled"]


async def test_cancelling_keeps_what_an_unfinished_step_has_spent(inline, tally, gate):
    async def research(ctx: e.Context) -> None:
        ctx.spend(input_tokens=1000)
        await ctx.state.incr("pages")  # the store has now heard everything before this
        tally.add("spent")
        await gate.wait()

    async with inline(e.Agent("a", model=calling(e.call_tool("research")), tools=[research])) as rt:
        run = await rt.start("go")
        await tally.reaches(1)
        await run.cancel()
        assert (await run.result()).usage.input_tokens >= 1000


async def test_a_cancelled_pause_cannot_be_approved(inline, tally):
    async with inline(desk(e.tool(name="lookup", approval=True)(lambda order_id="": tally.add("ran")))) as rt:
        run = await rt.start("go")
        (pause,) = (await run.result()).pauses
        await run.cancel()
        with pytest.raises(e.RequestError, match="no longer open"):
            await run.answer(pause.id)
        result = await run.result()
    assert (result.status, result.pauses, tally.entries) == ("cancelled", [], [])


async def test_tokens_overshoot_by_no_more_than_the_calls_in_flight(inline, server):
    model = server.model(lambda body: completion(None, (f"c{len(body['messages'])}", "note", "{}")))
    async with inline(tree(model, note)) as rt:
        result = await rt.run("go", limits=e.Limits(tokens=200))
    assert result.status == "limit_reached" and "tokens=200" in str(result.error)
    scripted = [node.usage for node in result.tree.walk() if node.kind == "model" and node.input != "test"]
    billed = 10 * len(server.bodies) + sum(each.input_tokens + each.output_tokens for each in scripted)
    assert 200 <= result.usage.input_tokens + result.usage.output_tokens <= billed < 200 + 3 * 10


async def test_a_budget_is_neither_reset_nor_charged_again_by_a_pause_and_a_restart(inline):
    root = desk(e.tool(name="lookup", approval=True)(lambda order_id="": "paid"))
    async with inline(root) as rt:
        paused = [await rt.run("go", limits=e.Limits(model_calls=calls)) for calls in (3, 4)]
    ends = []
    async with inline(root) as rt:
        for each in paused:
            await (run := await rt.attach(each.run_id)).answer(each.pauses[0].id)
            ends.append(await run.result())
    assert [(end.status, end.usage.model_calls) for end in ends] == [("limit_reached", 3), ("completed", 4)]


def holders(mark):
    """The types of the kernel's objects for a marked run, and of whatever holds text with the mark."""
    gc.unfreeze()  # or a module's own cache, frozen since collection, would not be searched
    gc.collect()
    found, waiting = Counter(), gc.get_objects()
    while waiting:
        holder = waiting.pop()
        kind = type(holder)
        if (kind is RunState and mark in holder.run_request.run) or (
            kind is Activation and mark in holder.delivery.run
        ):
            found[kind.__name__] += 1
        # The collector leaves out a dict's string keys, and containers that hold only plain values.
        for part in [*gc.get_referents(holder), *(dict.keys(holder) if issubclass(kind, dict) else ())]:
            if type(part) in (str, bytes):
                found[kind.__name__] += (f"{mark}-" if type(part) is str else f"{mark}-".encode()) in part
            elif type(part) in (dict, tuple) and not gc.is_tracked(part):
                waiting.append(part)
    return +found


async def test_paused_runs_and_idle_sessions_hold_no_memory(inline):
    @e.tool(approval=True)
    async def lookup(ctx: e.Context, order_id: str) -> str:
        await ctx.state.set(order_id, order_id)
        return await ctx.ask(await ctx.spawn(saying("packer"), name=order_id), order_id)

    async def visit(name):
        """Leaves a session idle, paused, paused with a queue, or cancelled."""
        run = await rt.start(name, run_id=name, session_id=name, stream=True)
        (pause,) = (await run.result()).pauses
        if name.endswith("0"):
            await run.answer(pause.id)
            assert [event async for event in run.events()][-1].type == "run_completed"
        elif name.endswith("1"):
            await rt.start(name, run_id=f"{name}-queued", session_id=name)
        elif name.endswith("2"):
            await run.cancel()

    mark = secrets.token_hex(8)
    async with inline(desk(lookup)) as rt:
        await visit("warm-0")
        tasks = len(asyncio.all_tasks())
        await asyncio.gather(*(visit(f"{mark}-{n}-{n % 4}") for n in range(20)))
        await visit("flush-0")  # a link may keep its latest batch
        assert not holders(mark)
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
