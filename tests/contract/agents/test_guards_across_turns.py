"""What a hook masks or refuses in one turn, as later turns and other actors see it."""

from dataclasses import replace

import pytest

import elenco as e

CARD = "4111-1111"
IMAGE = e.Image(b"\x89PNG\r\n\x1a\n1234", "image/png")


def mask(ctx, message):
    if isinstance(message, list):
        return [mask(ctx, part) for part in message]
    return message.replace(CARD, "[card]") if isinstance(message, str) else message


def down(prompt):
    raise e.ModelUnavailable("503")


def recording(prompts, reply="ok"):
    return e.ScriptedModel(
        lambda prompt: prompts.append(prompt) or (reply(prompt) if callable(reply) else reply)
    )


async def statuses(rt, *messages):
    return [(await rt.run(message, session_id="s")).status for message in messages]


@pytest.mark.parametrize("read", [lambda p: p.text, lambda p: p.messages[-1].content], ids=["all", "last"])
async def test_what_before_model_refuses_neither_blocks_nor_reaches_later_turns(inline, read):
    def guard(ctx, prompt):
        if "password" in read(prompt):
            raise e.Declined("no passwords")

    prompts = []
    async with inline(e.Agent("a", model=recording(prompts), hooks=e.Hooks(before_model=guard))) as rt:
        assert await statuses(rt, "hi", "my password is owl", "hello") == ["completed", "failed", "completed"]
    assert "owl" not in prompts[-1].text


async def test_a_failed_members_report_leaves_out_what_its_before_model_masks(inline):
    def hide(ctx, prompt):
        return replace(prompt, messages=[replace(m, content=mask(ctx, m.content)) for m in prompt.messages])

    look = e.tool(name="look")(lambda: CARD)
    model = e.ScriptedModel(e.call_tool("look"), down)
    member = e.Agent("b", model=model, tools=[look], hooks=e.Hooks(before_model=hide))
    lead = e.ScriptedModel(e.call_tool("b", task="go"), lambda prompt: prompt.results[0])
    async with inline(e.Agent("lead", model=lead, tools=[member])) as rt:
        report = (await rt.run("go")).output
    assert "look()" in report and CARD not in report


@pytest.mark.parametrize("fails_in", ["the member", "a step before it"])
async def test_a_steps_result_does_not_get_around_a_members_hook(inline, fails_in):
    prompts = []

    def check(step):
        if step.input == "first" and fails_in != "the member":
            raise ValueError("not now")
        return step.previous_step_content

    model = recording(prompts, lambda prompt: "ok" if "nothing" in prompt.text else down(prompt))
    steps = [
        e.Step("fetch", lambda step: f"card {CARD}" if step.input == "first" else "nothing"),
        e.Step("check", check),
        e.Agent("a", model=model, hooks=e.Hooks(before_run=mask)),
    ]
    async with inline(e.Workflow("w", steps=steps, add_workflow_history_to_steps=True)) as rt:
        assert await statuses(rt, "first", "second") == ["failed", "completed"]
    assert "fetch" in prompts[-1].text and CARD not in prompts[-1].text


@pytest.mark.parametrize(
    ("hooks", "remembered"),
    [
        ([lambda ctx, text: f"As x: {text}", lambda ctx, text: f"As y: {text}"], f"Ana pays {CARD}"),
        ([mask, mask], "Ana pays [card]"),
        ([mask, lambda ctx, text: text.replace("Ana", "someone")], None),
    ],
)
async def test_members_hooks_take_words_out_of_the_question_and_add_none(inline, hooks, remembered):
    agents = [
        e.Agent(name, model=e.ScriptedModel("ok"), hooks=e.Hooks(before_run=hook))
        for name, hook in zip("xy", hooks, strict=True)
    ]
    last = e.Step("last", lambda step: [turn.input for turn in step.history])
    flow = e.Workflow("w", steps=[e.Parallel(*agents), last], add_workflow_history_to_steps=True)
    async with inline(flow) as rt:
        await rt.run(f"Ana pays {CARD}", session_id="s")
        (question,) = (await rt.run("next", session_id="s")).output
    if remembered:
        assert question == remembered
    else:
        assert "pays" in question and "Ana" not in question and "4111" not in question


async def test_a_hook_on_a_steps_result_leaves_the_question_alone(inline):
    steps = [
        e.Step("fetch", lambda step: f"card {CARD}"),
        e.Agent("a", model=e.ScriptedModel("ok"), hooks=e.Hooks(before_run=mask)),
        e.Step("last", lambda step: [turn.input for turn in step.history]),
    ]
    async with inline(e.Workflow("w", steps=steps, add_workflow_history_to_steps=True)) as rt:
        await rt.run("ticket 1", session_id="s")
        assert (await rt.run("next", session_id="s")).output == ["ticket 1"]


@pytest.mark.parametrize("refuses", [False, True])
async def test_a_members_hook_holds_for_a_question_with_an_image(inline, refuses):
    def screen(ctx, message):
        if refuses and isinstance(message, list):
            raise e.Declined("no images")
        return mask(ctx, message)

    def lead(prompt):
        return "done" if prompt.results else e.call_tool("delegate_task_to_member", member_id="b", task="go")

    prompts, member = [], e.Agent("b", model=e.ScriptedModel("ok"), hooks=e.Hooks(before_run=screen))
    team = e.Team("t", model=recording(prompts, lead), members=[member], determine_input_for_members=False)
    async with inline(team) as rt:
        await statuses(rt, [f"card {CARD}", IMAGE], "next")
    assert CARD not in prompts[-1].text
    assert any(message.media for message in prompts[-1].messages) != refuses


async def test_a_hook_that_is_deployed_during_an_approval_vets_the_call(inline, tally):
    def frozen(ctx, name, arguments):
        raise e.Declined("refunds are frozen")

    def version(**options):
        refund = e.tool(name="refund", approval=True)(lambda: tally.add("paid"))
        model = e.ScriptedModel(e.call_tool("refund"), lambda prompt: prompt.results[0])
        return e.Agent("a", model=model, tools=[refund], **options)

    async with inline(version()) as rt:
        (pause,) = (await rt.run("go", run_id="job")).pauses
    async with inline(version(hooks=e.Hooks(before_tool=frozen))) as rt:
        await (run := await rt.attach("job")).answer(pause.id)
        assert "refunds are frozen" in (await run.result()).output
    assert not tally.entries


async def test_a_hook_that_makes_a_message_as_large_as_can_be_stops_no_one(inline):
    @e.actor(hooks=e.Hooks(before_run=lambda ctx, text: "x" * (2**24 - 20) if text == "large" else None))
    async def root(ctx, message):
        return "ok"

    async with inline(root) as rt:
        assert await statuses(rt, "large", "small") == ["completed"] * 2
