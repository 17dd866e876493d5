import asyncio

import pytest
from support.scripts import broken, heard, relay, saying

import elenco as e


def plan(*steps):
    """Each step is an id, a member and the ids that it depends on."""
    return e.call_tool(
        "run_plan", steps=[e.PlanStep(id, member, f"do {id}", needs) for id, member, *needs in steps]
    )


def planner(*replies, members=None, **options):
    return e.Planner(
        "p", model=e.ScriptedModel(*replies), members=members or [saying("a"), broken], **options
    )


async def test_results_and_the_state_go_back_and_dependants_get_their_inputs(replayed):
    steps = plan(("2", "a", "1"), ("1", "a"), ("3", "broken"), ("4", "a", "3"))
    output = (await replayed(planner(steps, plan(("5", "a")), relay, initial_state={"draft": 7}))).output
    assert "Step 2 (a): a(do 2\n\nResults of earlier steps:\n\n1: a(do 1))" in output and "a(do 5)" in output
    assert (
        "Step 3 (broken) failed: RuntimeError" in output and "Step 4 (a) failed: not run, because 3" in output
    )
    assert '{"draft":7}' in output


async def test_independent_steps_run_together_and_the_plan_is_an_event(inline):
    both = asyncio.Barrier(2)

    @e.actor
    async def a(ctx, message):
        await both.wait()

    async with inline(planner(plan(("1", "a"), ("2", "a")), "done", members=[a])) as rt:
        steps, _ = await heard(rt, "go", "plan", "run_completed")
    assert [step.id for step in steps] == ["1", "2"]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([], "1 to 100 steps"),
        ([("1", "z")], "The members are a and broken"),
        ([("1", "a"), ("1", "a")], "Several steps"),
        ([("1", "a", "9")], "depends on '9'"),
        ([("1", "a", "2"), ("2", "a", "1")], "wait for each other"),
    ],
)
async def test_an_invalid_plan_goes_back_with_the_reason_and_runs_nothing(run, steps, reason):
    result = await run(planner(plan(*steps), relay))
    assert reason in result.output and result.usage.model_calls == 2


def words(reply):
    if reply.startswith("ANSWER"):
        return None
    member, task = reply.split()
    return [e.PlanStep("1", member, task)]


async def test_a_prompt_and_parser_of_the_users_own(replayed):
    def script(prompt):
        assert not prompt.tools and prompt.messages[0].content == "Use {these}:\n- a: The a desk\n- broken"
        for cue, reply in [
            ("a(work)", f"ANSWER {prompt.user}"),
            ("members are", "a work"),
            ("unpack", "z work"),
        ]:
            if cue in prompt.user:
                return reply
        return "gibberish"

    result = await replayed(planner(script, prompt="Use {these}:\n{members}", parser=words))
    assert (result.output, result.usage.model_calls) == ("ANSWER Step 1 (a): a(work)", 5)


@pytest.mark.parametrize("options", [{}, {"prompt": "Plan.", "parser": words}])
async def test_rounds_are_bounded(run, options):
    result = await run(planner("a work" if options else plan(("1", "a")), max_rounds=2, **options))
    assert result.status == "limit_reached" and "max_rounds" in str(result.error)
    assert sum(node.name == "a" for node in result.tree.walk()) == 2


async def test_a_faulty_parser_is_not_blamed_on_the_model(run):
    result = await run(planner("text", prompt="Plan.", parser=str.upper))
    assert isinstance(result.error, e.DefinitionError) and result.usage.model_calls == 1


async def test_a_prompt_is_given_the_state_and_nothing_else_is_taken_for_a_placeholder(run):
    member = e.Agent("m", model=e.ScriptedModel("ok"), description="Knows {state}")
    model, prompt = e.ScriptedModel(lambda prompt: prompt.messages[0].content), "{members} {state} {other}"
    planner = e.Planner("p", model=model, members=[member], prompt=prompt, initial_state={"a": "{members}"})
    assert (await run(planner)).output == '- m: Knows {state} {"a":"{members}"} {other}'
