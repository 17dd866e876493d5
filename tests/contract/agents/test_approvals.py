"""What runs is what a person approved."""

from decimal import Decimal
from typing import Annotated

import pytest
from contract.agents.test_mcp import COMMAND, obeying
from pydantic import AfterValidator
from support.scripts import calling

import elenco as e


def even(cents):
    if cents % 2:
        raise ValueError("must be even")
    return cents


def desk(paid, approval=True, cents=5000, **options):
    def refund(cents: Annotated[int, AfterValidator(even)], currency: str = "EUR", fee: Decimal = 0) -> str:
        paid.append((cents, currency))
        return f"paid {cents}"

    model = calling(e.call_tool("refund", cents=cents, currency="JPY"))
    return e.Agent("desk", model=model, tools=[e.tool(refund, approval=approval)], **options)


async def paused(rt, message="Refund", **options):
    run = await rt.start(message, **options)
    (pause,) = (await run.result()).pauses
    return run, pause


async def test_an_edit_runs_with_the_other_arguments_and_the_model_is_told(runtime):
    async with runtime(desk([])) as rt:
        run, pause = await paused(rt)
        assert (pause.takes, pause.schema["properties"]["cents"]["type"]) == ("arguments", "integer")
        for _ in range(2):
            await run.answer(pause.id, arguments={"cents": 1000})
        result = await run.result()
        with pytest.raises(e.RequestError, match="different answer"):
            await run.answer(pause.id)
    assert result.output == 'A person changed the call before it ran, to have {"cents":1000}.\npaid 1000'
    assert result.tool_calls[0].input == {"cents": 1000, "currency": "JPY"}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"value": {"cents": 1000}}, "takes no value.*give arguments="),
        ({"value": False}, "takes no value"),
        ({"arguments": {"cents": "lots"}}, "cents: 'lots' is not of type 'integer'"),
        ({"arguments": {"cnets": 1000}}, "no 'cnets'. The parameters are cents, currency, fee"),
        ({"arguments": [1000]}, "must be a dict"),
        ({"arguments": {"cents": object()}}, "must be a dict of JSON values"),
        ({"arguments": {"cents": 1000}, "approve": False}, "declined takes no arguments"),
    ],
)
async def test_an_answer_that_would_not_be_read_is_refused_and_the_pause_stays_open(inline, answer, reason):
    async with inline(desk(paid := [])) as rt:
        run, pause = await paused(rt)
        with pytest.raises(e.RequestError, match=reason):
            await run.answer(pause.id, **answer)
        assert ((await run.result()).pauses, paid) == ([pause], [])


async def test_an_edit_that_the_tools_validator_refuses_runs_nothing(inline):
    async with inline(desk(paid := [])) as rt:
        run, pause = await paused(rt)
        await run.answer(pause.id, arguments={"cents": 7, "fee": Decimal("0.10")})
        output = (await run.result()).output
    assert paid == [] and output.startswith("Not run: a person asked for") and "must be even" in output


async def test_an_edit_that_a_hook_changes_is_shown_again(inline):
    cap = e.Hooks(before_tool=lambda ctx, name, given: given | {"cents": min(given["cents"], 6000)})
    async with inline(desk(paid := [], hooks=cap)) as rt:
        run, pause = await paused(rt)
        await run.answer(pause.id, arguments={"cents": 9000})
        (again,) = (await run.result()).pauses
        assert (again.details["cents"], paid) == (6000, [])
        await run.answer(again.id)
        await run.result()
    assert paid == [(6000, "JPY")]


@pytest.mark.parametrize("kind", ["approval", "error"])
@pytest.mark.parametrize("given", [{"value": 1}, {"arguments": {"cents": 1}}])
async def test_a_steps_pause_takes_only_yes_or_no(inline, kind, given):
    step = e.Step("pay", lambda step: 1 / 0, approval=kind == "approval", on_error="pause")
    async with inline(e.Workflow("flow", steps=[step])) as rt:
        run, pause = await paused(rt)
        with pytest.raises(e.RequestError, match=f"the {kind} 'pay'.*takes no"):
            await run.answer(pause.id, **given)


async def test_a_pause_of_the_users_own_reads_its_value_whatever_its_kind(inline):
    @e.actor
    async def root(ctx, message):
        return (await ctx.pause("sign", kind="approval")).value

    async with inline(root) as rt:
        run, pause = await paused(rt)
        with pytest.raises(e.RequestError, match="as value="):
            await run.answer(pause.id, arguments={"name": "Ana"})
        await run.answer(pause.id, value="Ana")
        assert (await run.result()).output == "Ana"


async def over_the_limit(ctx: e.Context, arguments):
    return arguments["cents"] > await ctx.state.get("limit", 100)


@pytest.mark.parametrize("condition", [lambda arguments: arguments["cents"] > 100, over_the_limit])
@pytest.mark.parametrize(("cents", "status"), [(50, "completed"), ("50", "completed"), (500, "paused")])
async def test_a_condition_sees_the_arguments_as_the_tool_would(inline, condition, cents, status):
    async with inline(desk([], condition, cents)) as rt:
        assert (await rt.run("Refund")).status == status


async def test_a_condition_that_raises_asks_a_person(inline):
    async with inline(desk(paid := [], lambda arguments: arguments["amount"] > 100)) as rt:
        result = await rt.run("Refund")
    assert (result.status, paid, [node.kind for node in result.errors]) == ("paused", [], ["condition"])


async def test_a_condition_is_decided_once(inline):
    verdicts = [False, True]
    async with inline(desk(paid := [], lambda arguments: verdicts.pop())) as rt:
        run, pause = await paused(rt)
        await run.answer(pause.id, approve=False)
        await run.result()
    assert (verdicts, paid) == ([False], [])


async def test_a_step_takes_a_condition(inline):
    step = e.Step("pay", lambda step: "paid", approval=lambda step: step.previous_step_content > 100)
    async with inline(e.Workflow("flow", steps=[step])) as rt:
        assert [(await rt.run(cents)).status for cents in (50, 500)] == ["completed", "paused"]


@pytest.mark.parametrize(
    "approval",
    [
        lambda arguments: arguments["a"] > 100,
        lambda name, arguments: name == "math.add" and arguments["a"] > 100,
        {"math.add": lambda arguments: arguments["a"] > 100},
    ],
)
async def test_an_mcp_tool_takes_a_condition_and_an_edit(inline, approval):
    async with inline(obeying(e.MCPTools(COMMAND, approval=approval))) as rt:
        assert (await rt.run('math_add {"a": 1, "b": 2}')).output == "3"
        run, pause = await paused(rt, 'math_add {"a": 500, "b": 2}')
        with pytest.raises(e.RequestError, match="not of type"):
            await run.answer(pause.id, arguments={"a": "five"})
        await run.answer(pause.id, arguments={"a": 5})
        assert (await run.result()).output.endswith("\n7")


@pytest.mark.parametrize("approval", ["always", lambda: True])
def test_an_approval_that_is_no_condition_is_refused(approval):
    for define in (lambda: desk([], approval), lambda: e.Step("pay", print, approval=approval)):
        with pytest.raises(e.DefinitionError):
            define()


async def test_a_pauses_id_answers_no_other_run_of_the_same_id(inline):
    async with inline(desk(paid := [])) as rt:
        old, shown = await paused(rt, run_id="job")
        others, theirs = await paused(rt.tenant("acme"), run_id="job")
        await old.cancel()
        await rt.delete_run("job")
        new, pause = await paused(rt, run_id="job")
        assert shown.position == theirs.position == pause.position
        for run, pause_id in ((others, shown.id), (new, shown.id), (old, pause.id)):
            with pytest.raises(e.NotFound):
                await run.answer(pause_id)
        assert [event.data async for event in new.events() if event.type == "run_paused"] == [[pause.id]]
    assert paid == []
