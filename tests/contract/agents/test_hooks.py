from dataclasses import replace

import pytest
from support.scripts import add, calling, delegating_to, echoing, heard, relay

import elenco as e
from elenco.testing import check_replay

MOMENTS = ["before_run", "before_model", "after_model", "before_tool", "after_tool", "after_run"]


def refuse(ctx, *_):
    raise e.Declined("Not allowed.")


async def test_hooks_fire_in_order_and_never_again_on_replay(runtime, tally):
    hooks = e.Hooks(**{moment: lambda *_, moment=moment: tally.add(moment) for moment in MOMENTS})
    model = calling(e.call_tool("add", a=1))
    async with runtime(e.Agent("a", model=model, tools=[e.tool(add, approval=True)], hooks=hooks)) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == "1"
    assert tally.entries == [*MOMENTS[:5], "before_model", "after_model", "after_run"]


async def test_each_hook_changes_what_it_is_given():
    def double(ctx, name, arguments):
        arguments["a"] *= 2

    async def brief(ctx, prompt):
        return replace(prompt, messages=[e.Message("system", "7"), *prompt.messages])

    def first(prompt):
        return e.call_tool("add", a=int(prompt.user), b=int(prompt.messages[0].content))

    hooks = [
        e.Hooks(before_run=lambda ctx, message: message + "0", before_model=brief, before_tool=double),
        e.Hooks(
            before_tool=double, after_tool=lambda ctx, name, arguments, result: [name, arguments, result]
        ),
        e.Hooks(
            after_model=lambda ctx, reply: reply.content.upper() or None, after_run=lambda ctx, out: out + "!"
        ),
    ]
    agent = e.Agent("a", model=e.ScriptedModel(first, relay), tools=[add], hooks=hooks)
    result, _ = await check_replay(agent, "1")
    assert result.output == '["ADD",{"A":40,"B":7},47]!'


@pytest.mark.parametrize("moment", ["before_run", "before_model", "after_model", "after_run"])
async def test_a_refusal_fails_the_run_and_no_text_got_out(ask, moment):
    result, heard = await ask(e.ScriptedModel("secret"), stream=True, hooks=e.Hooks(**{moment: refuse}))
    assert isinstance(result.error, e.Declined) and not any(event.text for event in heard)


@pytest.mark.parametrize(
    ("hook", "told"),
    [
        (refuse, "Not run: Not allowed."),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: False, "did not run"),
    ],
)
async def test_a_tool_does_not_run_past_a_hook_that_refuses_or_breaks(ask, tally, hook, told):
    tools = [e.tool(lambda: tally.add("ran"), name="act", approval=True)]
    result, _ = await ask(calling(e.call_tool("act")), tools=tools, hooks=e.Hooks(before_tool=hook))
    assert told in result.output and not tally.entries


async def test_a_person_approves_the_arguments_as_changed(ask):
    hooks = e.Hooks(before_tool=lambda ctx, name, arguments: {"a": 5})
    result, _ = await ask(calling(e.call_tool("add", a=1)), tools=[e.tool(add, approval=True)], hooks=hooks)
    assert result.pauses[0].details == {"a": 5}


async def test_the_history_holds_what_the_hooks_left(inline):
    hooks = e.Hooks(before_run=lambda ctx, message: "masked", after_run=lambda ctx, output: "amended")
    async with inline(echoing("a", hooks=hooks)) as rt:
        await rt.run("secret", session_id="s")
    async with inline(echoing("a")) as rt:
        assert (await rt.run("next", session_id="s")).output == "a saw [masked\namended\nnext]"
    async with inline(e.Swarm("s", members=[echoing("a", hooks=replace(hooks, after_run=None))])) as rt:
        assert (await rt.run("secret")).output == "a saw [masked]"


async def test_a_hook_cannot_break_a_transcript(ask):
    hooks = e.Hooks(before_model=lambda ctx, prompt: replace(prompt, messages=prompt.messages[-1:]))
    result, _ = await ask(calling(e.call_tool("add", a=1)), hooks=hooks)
    assert "before_model[0] is out of place" in str(result.error)


def test_a_hook_of_the_wrong_shape_is_refused():
    with pytest.raises(
        e.DefinitionError, match=r"before_tool must be a function of \(ctx, name, arguments\)"
    ):
        e.Hooks(before_tool=lambda call: None)


MASK = e.Hooks(before_run=lambda ctx, message: message.replace("4111", "****"))
TRANSFER = e.ScriptedModel(e.call_tool("transfer_to_m", task="go"), lambda prompt: prompt.text)


@pytest.mark.parametrize(
    "root",
    [
        e.Swarm("s", members=[echoing("a", hooks=MASK)]),
        e.Swarm("s", members=[e.Supervisor("a", model=TRANSFER, members=[echoing("m")], hooks=MASK)]),
        e.Team(
            "t",
            model=delegating_to("m"),
            members=[echoing("m")],
            add_team_history_to_members=True,
            hooks=MASK,
        ),
    ],
)
async def test_what_before_run_masks_stays_masked_in_later_turns(inline, root):
    async with inline(root) as rt:
        for message in ("card 4111", "again"):
            seen = (await rt.run(message, session_id="s")).output
            assert "card ****" in seen and "4111" not in seen


async def test_before_tool_sees_the_arguments_as_the_tool_would(ask, tally):
    await ask(
        calling(e.call_tool("add", a="13")), hooks=e.Hooks(before_tool=lambda *given: tally.add(given[2]))
    )
    assert tally.entries == ["{'a': 13, 'b': 0}"]


@pytest.mark.parametrize("whose", ["leader", "member"])
async def test_a_members_work_does_not_show_what_a_hook_hid(inline, whose):
    hide = {
        "leader": e.Hooks(after_tool=lambda *_: "hidden"),
        "member": e.Hooks(after_run=lambda *_: "hidden"),
    }
    hooks = {each: hide[each] if each == whose else () for each in hide}
    tools = [e.tool(lambda: "secret", name="get", final=True)]
    member = e.Agent("m", model=calling(e.call_tool("get")), tools=tools, hooks=hooks["member"])
    async with inline(e.Supervisor("s", model=TRANSFER, members=[member], hooks=hooks["leader"])) as rt:
        seen = (await rt.run("go")).output
    assert "hidden" in seen and "secret" not in seen


async def test_a_parsed_plan_passes_the_tool_hooks(inline):
    model = e.ScriptedModel(lambda prompt: "plan" if prompt.user == "go" else prompt.user)
    options = {
        "prompt": "Plan.",
        "parser": lambda text: [e.PlanStep("1", "m", "x")] if text == "plan" else None,
    }
    planner = e.Planner(
        "p", model=model, members=[echoing("m")], hooks=e.Hooks(before_tool=refuse), **options
    )
    async with inline(planner) as rt:
        assert (await rt.run("go")).output == "Not run: Not allowed."


async def test_one_final_call_acts_even_if_its_result_is_refused(ask, tally):
    tools = [e.tool(lambda: tally.add("paid"), name="pay", final=True)]
    await ask(calling(*[e.call_tool("pay")] * 2), tools=tools, hooks=e.Hooks(after_tool=refuse))
    assert tally.entries == ["paid"]


async def test_a_routed_answer_is_not_streamed_past_the_leaders_hook(inline):
    team = e.Team(
        "t", model=delegating_to("m"), members=[echoing("m")], mode="route", hooks=e.Hooks(after_run=refuse)
    )
    async with inline(team) as rt:
        assert await heard(rt, "go", "text_delta", "run_failed", stream=True) == [None]
