"""A run that waits through a deploy is never destroyed, and never does what a person declined."""

import pytest
from support.scripts import calling, relay

import elenco as e

MOMENTS = ["before_run", "after_run", "before_model", "after_model", "before_tool", "after_tool"]


def release(first):
    @e.actor
    async def billing(ctx, message):
        await ctx.step("outer", first, ctx, effect=False)
        return (await ctx.pause("ready")).value

    return e.Workflow("root", steps=[billing])


async def charge(ctx):
    await ctx.step("charge", int)
    await ctx.pause("check")


async def branching(ctx):
    await ctx.gather(ctx.emit("x"))


async def swallowing(ctx):
    try:
        await ctx.step("refund", int)
    except BaseException:
        return "went on"


async def after_a_deploy(inline, root, **answer):
    """Answer the run's one pause under this code, and give its next result."""
    async with inline(root) as rt:
        run = await rt.attach("job")
        (pause,) = (await run.result()).pauses
        await run.answer(pause.id, **answer)
        return await run.result()


@pytest.mark.parametrize(
    ("edited", "found"),
    [
        (lambda ctx: ctx.step("refund", int), "the step 'refund'"),
        (swallowing, "the step 'refund'"),
        (lambda ctx: ctx.state.incr("n"), "the state operation incr 'n'"),
        (branching, "parallel work"),
        (lambda ctx: None, "nothing"),
        (lambda ctx: {}["town"], "an error (KeyError: 'town')"),
    ],
)
async def test_a_mismatch_parks_the_run_until_its_code_is_restored(inline, edited, found):
    async with inline(release(charge)) as rt:
        await rt.run("go", run_id="job")
    ids = set()
    for _ in range(2):
        (parked,) = (await after_a_deploy(inline, release(edited))).pauses
        assert (parked.kind, parked.path) == ("replay_error", "root/billing")
        assert f"the journal has the step 'charge', but the code now has {found}" in parked.details
        ids.add(parked.id)
    assert len(ids) == 2
    assert [pause.name for pause in (await after_a_deploy(inline, release(charge))).pauses] == ["ready"]
    result = await after_a_deploy(inline, release(charge), value="done")
    assert result.output == "done" and [node.name for node in result.tree.walk()].count("charge") == 1


async def test_declining_a_mismatch_fails_the_run_and_no_timeout_does(inline):
    async with inline(release(charge)) as rt:
        await rt.run("go", run_id="job")
    async with inline(release(swallowing), pause_timeout=0.001) as rt:
        run = await rt.attach("job")
        await run.answer((await run.result()).pauses[0].id)
        (parked,) = (await run.result()).pauses
        await run.answer(parked.id, approve=False)  # an expired pause would refuse this
        error = (await run.result()).error
    assert isinstance(error, e.ReplayError) and "the journal has the step 'charge'" in str(error)


def desk(paid, *, approval=True, hooks=(), stock_approval=False):
    def stock() -> str:
        return "3 left"

    def pay(cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    @e.tool(final=True)
    def never(reason: str) -> str:
        return reason

    model = e.ScriptedModel(e.call_tool("never"), e.call_tool("stock"), e.call_tool("pay", cents=500), relay)
    tools = [e.tool(stock, approval=stock_approval), e.tool(pay, approval=approval), never]
    return e.Agent("desk", model=model, tools=tools, hooks=hooks)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (1, 2), (2, 1)])
@pytest.mark.parametrize("moment", MOMENTS)
async def test_hooks_can_be_added_and_removed(inline, moment, before, after):
    paid, hooks = [], [e.Hooks(**{moment: lambda ctx, *given: None})]
    async with inline(desk(paid, hooks=hooks * before)) as rt:
        await rt.run("go", run_id="job")
    result = await after_a_deploy(inline, desk(paid, hooks=hooks * after))
    assert result.output.endswith("3 left | paid 500") and paid == [500]


async def test_what_a_removed_hook_rewrote_is_what_runs(inline):
    paid, cap = (
        [],
        e.Hooks(before_tool=lambda ctx, name, given: given | {"cents": 5} if name == "pay" else None),
    )
    async with inline(desk(paid, hooks=cap)) as rt:
        assert (await rt.run("go", run_id="job")).pauses[0].details == {"cents": 5}
    await after_a_deploy(inline, desk(paid))
    assert paid == [5]


@pytest.mark.parametrize("approval", [True, lambda arguments: True])
async def test_an_approval_added_to_a_finished_call_asks_no_one(inline, approval):
    async with inline(desk(paid := [])) as rt:
        await rt.run("go", run_id="job")
    assert (await after_a_deploy(inline, desk(paid, stock_approval=approval))).status == "completed"


@pytest.mark.parametrize("approve", [False, True])
@pytest.mark.parametrize(
    ("before", "after"), [(True, False), (lambda given: True, False), (True, lambda _: False)]
)
async def test_a_persons_answer_stands_when_its_approval_is_removed(inline, approve, before, after):
    paid = []

    def flow(approval):
        return e.Workflow("flow", steps=[e.Step("pay", lambda step: paid.append(500), approval=approval)])

    for build in (lambda approval: desk(paid, approval=approval), flow):
        async with inline(build(before)) as rt:
            await rt.run("go", run_id="job")
        await after_a_deploy(inline, build(after), approve=approve)
        async with inline(build(after)) as rt:
            await rt.delete_run("job")
    assert paid == [500, 500] * approve


async def test_a_no_inside_a_removed_hook_stands(inline):
    async def confirm(ctx, name, arguments):
        if name == "pay" and not (await ctx.pause("confirm")).approve:
            raise e.Declined("No.")

    async with inline(desk(paid := [], approval=False, hooks=e.Hooks(before_tool=confirm))) as rt:
        await rt.run("go", run_id="job")
    result = await after_a_deploy(inline, desk(paid, approval=False), approve=False)
    assert (result.status, paid) == ("completed", [])


async def test_a_guarded_tool_that_was_cut_short_still_asks_when_its_guard_is_removed(inline, tally, gate):
    async def pay() -> str:
        tally.add("paid")
        await gate.wait()

    def clerk(**options):
        return e.Agent("clerk", model=calling(e.call_tool("pay")), tools=[e.tool(pay, **options)])

    async with inline(clerk(on_crash="pause")) as rt:
        await rt.start("go", run_id="job")
        await tally.reaches(1)
    gate.open()
    result = await after_a_deploy(inline, clerk(), approve=False)
    assert "may have acted" in result.output and tally.entries == ["paid"]
