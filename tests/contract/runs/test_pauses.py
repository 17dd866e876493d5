"""Runs that wait for a person: at depth, several at once, past their time, and across edits."""

import asyncio
import time
from unittest import mock

import pytest
from support.gates import until
from support.scripts import calling, delegating_to, relay

import elenco as e
from elenco.actors.protocol.runs import Decision


async def settled(run):
    """The result of a run whose pauses are left to expire."""
    async with asyncio.timeout(60):
        while (result := await run.result()).status == "paused":
            await asyncio.sleep(0.02)
    return result


async def announced(run, count=1):
    """The ids of a run's first pauses, as a listener learns them."""
    ids = []
    async for event in run.events():
        ids += [event.position] * (event.type == "pause")
        if len(ids) == count:
            return ids
    pytest.fail(f"the run announced only {ids}")


def clerk(tool, **arguments):
    return e.Agent(f"{tool.name}er", model=calling(e.call_tool(tool.name, **arguments)), tools=[tool])


def every_pause(tally, gate):
    """Five kinds of pause, each in other containers. `ship` has to be cut short to make its own."""

    @e.tool(approval=True)
    def pay(cents: int) -> str:
        tally.add("pay")
        return "paid"

    @e.tool(on_crash="pause")
    async def ship() -> str:
        tally.add("ship")
        await gate.wait()
        return "shipped"

    @e.tool
    async def paint(ctx: e.Context) -> str:
        if (await ctx.pause("colour", "Which colour?")).approve:
            tally.add("paint")
        return "asked"

    def fetch(step):
        tally.add("fetch")
        if tally.entries.count("fetch") == 1:
            raise ConnectionError("down")

    sign = e.Step("sign", lambda step: tally.add("sign"), approval=True, on_error="skip")
    desk = e.Team("desk", model=delegating_to("payer"), members=[clerk(pay, cents=5)])
    graph = e.Graph("graph", edges=[(e.Swarm("swarm", members=[clerk(paint)]), e.actor(name="end")(_echo))])
    boss = e.Supervisor(
        "boss", model=calling(e.call_tool("transfer_to_shiper", task="go")), members=[clerk(ship)]
    )
    branches = (
        e.Loop([desk], max_iterations=1),
        e.Condition(True, [e.Parallel(sign)]),
        e.Workflow("inner", steps=[e.Router(lambda _: "fetch", [e.Step("fetch", fetch)])], on_error="pause"),
        graph,
        boss,
    )
    return e.Workflow("flow", steps=[e.Parallel(*branches)])


async def _echo(ctx, message):
    return message


async def cut_short(inline, root, tally, gate, **options):
    async with inline(root, **options) as rt:
        await announced(await rt.start("go", run_id="job"), 4)
        await until(lambda: "ship" in tally.entries)
    gate.open()


@pytest.mark.parametrize("order", ["forwards", "backwards", "at once"])
async def test_every_kind_of_pause_takes_one_of_two_racing_answers(inline, tally, gate, order):
    root = every_pause(tally, gate)
    await cut_short(inline, root, tally, gate)
    async with inline(root) as first, inline(root) as second:
        runs = [await rt.attach("job") for rt in (first, second)]
        pauses = (await runs[0].result()).pauses
        assert [(pause.kind, pause.path, pause.name) for pause in pauses] == [
            ("approval", "flow/desk/payer", "pay"),
            ("approval", "flow", "sign"),
            ("error", "flow/inner", "fetch"),
            ("question", "flow/graph/swarm/painter", "colour"),
            ("unknown_outcome", "flow/boss/shiper", "ship"),
        ]
        expected = ["fetch", "ship"]
        assert sorted(tally.entries) == expected

        async def race(number, pause):
            votes = [number % 2 == 0, number % 2 == 1]
            answers = (run.answer(pause.id, approve=vote) for run, vote in zip(runs, votes, strict=True))
            ends = await asyncio.gather(*answers, return_exceptions=True)
            assert "different answer" in str(ends[1 - ends.index(None)])
            expected.extend([pause.name.replace("colour", "paint")] * votes[ends.index(None)])

        if order == "at once":
            await asyncio.gather(*map(race, range(5), pauses))
        else:
            while pauses:
                await race(len(pauses) + (order == "forwards"), pauses.pop(0 if order == "forwards" else -1))
                assert (await runs[1].result()).pauses == pauses
        result = await runs[1].result()
    assert (result.status, result.usage.model_calls) == ("completed", 10)
    assert sorted(tally.entries) == sorted(expected)


async def test_every_kind_of_pause_expires_and_nothing_more_is_done(inline, tally, gate):
    root = every_pause(tally, gate)
    await cut_short(inline, root, tally, gate, pause_timeout=0.01)
    async with inline(root, pause_timeout=0.01) as rt:
        run = await rt.attach("job")
        assert (await settled(run)).status == "completed"
        assert [event.data.expired async for event in run.events() if event.type == "answer"] == [True] * 5
    assert sorted(tally.entries) == ["fetch", "ship"]


async def test_an_expired_step_fails_its_run_and_frees_the_session(inline, tally):
    sign = e.Step("sign", tally.add, approval=True)
    root = e.Workflow("flow", steps=[e.Condition(lambda step: step.input == "sign", [sign])])
    async with inline(root, pause_timeout=0.01) as rt:
        run = await rt.start("sign", session_id="s")
        assert (await rt.run("next", session_id="s")).output == "next"
        error = (await run.result()).error
    assert isinstance(error, e.Declined) and "No one answered in time" in str(error) and not tally.entries


def beside_slow_work(tally, gate):
    sign = e.Step("sign", lambda step: tally.add("signed"), approval=True, on_error="skip")
    return e.Workflow("flow", steps=[e.Parallel(sign, e.Step("slow", lambda step: gate.wait()))])


async def test_an_announced_pause_is_answered_elsewhere_while_its_siblings_work(inline, tally, gate):
    root = beside_slow_work(tally, gate)
    async with inline(root) as owner, inline(root) as second, inline(root) as third:
        run = await owner.start("go")
        (pause,) = await announced(run)
        handles = [await rt.attach(run.id) for rt in (second, third)]
        answers = (handle.answer(pause, note=f"from {n}") for n, handle in enumerate(handles))
        ends = await asyncio.gather(*answers, return_exceptions=True)
        assert "different answer" in str(ends[1 - ends.index(None)])
        gate.open()
        assert (await run.result()).status == "completed"
        notes = [event.data.note async for event in run.events() if event.type == "answer"]
    assert (notes, tally.entries) == ([f"from {ends.index(None)}"], ["signed"])


async def test_a_late_approval_is_refused_even_while_siblings_work(inline, tally, gate):
    async with inline(beside_slow_work(tally, gate), pause_timeout=0.01) as rt:
        run = await rt.start("go")
        (pause,) = await announced(run)
        late = time.time() + 0.5
        await until(lambda: time.time() > late)
        with pytest.raises(e.RequestError, match="has expired"):
            await run.answer(pause)
        gate.open()
        assert (await settled(run)).status == "completed" and not tally.entries


async def test_each_crash_in_an_approved_tool_needs_its_own_answer(inline, tally, gate):
    @e.tool(approval=True)
    async def pay(cents: int) -> None:
        tally.add(cents)
        await gate.wait()

    seen = []
    for approve in (True, True, False):
        async with inline(clerk(pay, cents=5)) as rt:
            run = await rt.start("go", run_id="job")
            (pause,) = (await run.result()).pauses
            seen.append((pause.kind, pause.details))
            await run.answer(pause.id, approve=approve, note="The bank has it.")
            if approve:
                await tally.reaches(len(seen))
            else:
                assert "may have acted. The bank has it." in (await run.result()).output
    assert seen == [(kind, {"cents": 5}) for kind in ("approval", "unknown_outcome", "unknown_outcome")]
    assert tally.entries == ["5", "5"]


async def test_a_waiting_run_resumes_with_an_edited_prompt_and_edited_tools(inline, tally):
    def version(label, instructions):
        async def quote(ctx: e.Context) -> str:
            tally.add(f"quote {label}")
            await (ctx.state.incr("quotes") if label == "old" else ctx.emit("quoted"))
            return f"{label} quote"

        @e.tool(approval=True, description=f"The {label} way to pay")
        async def pay(ctx: e.Context) -> str:
            tally.add(f"pay {label}")
            await ctx.emit(label)
            return f"{label} payment"

        model = e.ScriptedModel(
            e.call_tool("quote"), e.call_tool("pay"), lambda p: f"{p.messages[0].content}: {relay(p)}"
        )
        payer = e.Agent("payer", model=model, instructions=instructions, tools=[quote, pay])
        return e.Team("desk", model=delegating_to("payer"), members=[payer], instructions=label)

    async with inline(version("old", "Be brief")) as rt:
        (pause,) = (await rt.run("go", run_id="job")).pauses
    async with inline(version("new", lambda state: f"{state['quotes']} quoted")) as rt:
        await (run := await rt.attach("job")).answer(pause.id)
        result = await run.result()
    assert result.output.startswith("1 quoted: ") and result.output.endswith("new payment")
    assert (tally.entries, result.usage.model_calls) == (["quote old", "pay new"], 5)


@pytest.mark.parametrize("edit", ["tool removed", "step renamed", "step removed"])
async def test_an_edit_to_what_was_approved_parks_the_run_however_forgiving_its_parents(inline, tally, edit):
    def version(edit=None):
        pay = e.tool(name="pay", approval=True)(lambda: tally.add("paid"))
        payer = e.Agent("payer", model=calling(e.call_tool("pay")), tools=[pay] * (edit != "tool removed"))
        desk = e.Team("desk", model=delegating_to("payer"), members=[payer])
        last = [e.Step("other" if edit == "step renamed" else "pay", desk)] * (edit != "step removed")
        return e.Workflow("flow", steps=[e.Step("quote", lambda step: "5"), *last], on_error="skip")

    async with inline(version()) as rt:
        (pause,) = (await rt.run("go", run_id="job")).pauses
    async with inline(version(edit)) as rt:
        await (run := await rt.attach("job")).answer(pause.id)
        result = await run.result()
    (parked,) = result.pauses
    assert parked.kind == "replay_error" and "'pay'" in parked.details and not tally.entries


async def test_an_error_in_one_branch_waits_for_the_pause_in_another(inline):
    @e.actor
    async def both(ctx, message):
        try:
            await ctx.gather(ctx.step("divide", lambda: 1 / 0), ctx.pause("go_on"))
        except e.ActorError:
            return "caught"

    async with inline(both) as rt:
        run = await rt.start("go")
        [pause] = (await run.result()).pauses
        await run.answer(pause.id)
        assert (await run.result()).output == "caught"


async def test_each_retry_of_an_approved_step_is_approved_anew(inline, tally):
    def pay(step):
        tally.add("paid")
        raise TimeoutError

    async with inline(e.Workflow("w", steps=[e.Step("pay", pay, approval=True, max_retries=5)])) as rt:
        run = await rt.start("go")
        for approve in (True, True, False):
            [pause] = (await run.result()).pauses
            await run.answer(pause.id, approve=approve)
        assert isinstance((await run.result()).error, e.Declined)
    assert tally.entries == ["paid"] * 2


async def test_the_wait_for_a_runtime_after_an_answer_is_not_time_at_work(inline):
    @e.actor
    async def asking(ctx, message):
        await ctx.pause("go_on")
        await asyncio.sleep(0.3)  # the limit is looked at meanwhile
        return "done"

    async with inline(asking) as rt:
        [pause] = (await rt.run("go", run_id="job", limits=e.Limits(seconds=600))).pauses
    async with inline(e.Agent("other", model=e.ScriptedModel("hi"))) as rt:
        await (await rt.attach("job")).answer(pause.id)
    with mock.patch("time.time", lambda now=time.time: now() + 3600):
        async with inline(asking) as rt:
            assert (await (await rt.attach("job")).result()).output == "done"


async def test_the_tree_holds_each_pause_with_its_answer_and_a_queued_run_has_its_input(inline):
    @e.tool(approval=True)
    def pay(cents: int) -> str:
        return "paid"

    def pauses(result):
        return [(n.name, n.input, n.status, n.output) for n in result.tree.walk() if n.kind == "pause"]

    async with inline(clerk(pay, cents=5)) as rt:
        run = await rt.start("first", session_id="ana")
        paused = await run.result()
        queued = await (await rt.start("second", session_id="ana")).peek()
        await run.answer(paused.pauses[0].id, approve=False, note="too much")
        ended = await run.result()
    assert (paused.input, queued.status, queued.input) == ("first", "queued", "second")
    assert pauses(paused) == [("pay", {"cents": 5}, "paused", None)]
    assert pauses(ended) == [("pay", {"cents": 5}, "completed", Decision(False, "too much"))]
