"""Every pattern takes hooks and a timeout, and what a hook masked or refused stays out of later turns."""

import asyncio

import pytest
from support.scripts import calling, delegating_to, relay

import elenco as e


def mask(ctx, *given):
    return given[-1].replace("4111", "****")


def refuse(ctx, *given):
    if "4111" in str(given[-1]):
        raise e.Declined("No cards.")


class Models:
    """Agents whose models note all that they are shown, tool calls included."""

    def __init__(self):
        self.shown = []

    def agent(self, name, *replies, kind=e.Agent, **options):
        def reply(prompt):
            self.shown.append(repr(list(prompt.messages)))
            chosen = replies[min(sum(each.role == "assistant" for each in prompt.own), len(replies) - 1)]
            return chosen(prompt) if callable(chosen) else chosen

        return kind(name, model=e.ScriptedModel(reply), **options)

    def leader(self, kind, call, **options):
        return self.agent("top", lambda prompt: call(prompt.user), relay, kind=kind, **options)

    def door(self, to):
        return self.agent("door", e.call_tool("handoff", to_agent=to.name))


def custom(models, inner, **options):
    async def receive(ctx, message):
        return (await ctx.converse(inner, message, ctx.history)).output

    return e.actor(name="top", members=[inner], **options)(receive)


def team(mode):
    def call(task):
        return e.call_tool("delegate_task_to_member", member_id="inner", task=task)

    return lambda m, inner, **options: m.leader(
        e.Team, call, members=[inner], mode=mode, add_team_history_to_members=True, **options
    )


PATTERNS = {
    "agent": lambda m, i, **o: m.leader(
        e.Agent, lambda task: e.call_tool("inner", task=task), tools=[i], **o
    ),
    "coordinate": team("coordinate"),
    "route": team("route"),
    "supervisor": lambda m, i, **o: m.leader(
        e.Supervisor, lambda task: e.call_tool("transfer_to_inner", task=task), members=[i], **o
    ),
    "planner": lambda m, i, **o: m.leader(
        e.Planner,
        lambda task: e.call_tool("run_plan", steps=[e.PlanStep("1", "inner", task)]),
        members=[i],
        **o,
    ),
    "swarm": lambda m, i, **o: e.Swarm("top", members=[m.door(i), i], **o),
    "nested swarm": lambda m, i, **o: e.Swarm("outer", members=[e.Swarm("top", members=[m.door(i), i], **o)]),
    "graph": lambda m, i, **o: e.Graph("top", edges=[], roots=[i], **o),
    "workflow": lambda m, i, **o: e.Workflow("top", steps=[i], add_workflow_history_to_steps=True, **o),
    "workflow with a first step": lambda m, i, **o: e.Workflow(
        "top", steps=[e.Step("tidy", lambda s: s.input.lower()), i], add_workflow_history_to_steps=True, **o
    ),
    "custom": custom,
}


@pytest.mark.parametrize("guard", [mask, refuse])
@pytest.mark.parametrize("owner", ["pattern", "member"])
@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_screened_input_reaches_no_model_in_a_later_turn(inline, pattern, owner, guard):
    models, hooks = Models(), {owner: e.Hooks(before_run=guard)}
    inner = models.agent("inner", "Noted.", hooks=hooks.get("member", ()))
    async with inline(PATTERNS[pattern](models, inner, hooks=hooks.get("pattern", ()))) as rt:
        await rt.run("Hello", session_id="s")
        await rt.run("Card 4111", session_id="s")
        if owner == "member":  # a leader has seen the message before it passes it on
            models.shown.clear()
        assert (await rt.run("Thanks", session_id="s")).status == "completed"
    assert models.shown and "4111" not in str(models.shown)


@pytest.mark.parametrize("guard", [mask, refuse])
@pytest.mark.parametrize("pattern", ["route", "swarm", "nested swarm", "graph", "workflow", "custom"])
async def test_a_screened_answer_reaches_no_listener_and_no_later_turn(inline, pattern, guard):
    models = Models()
    inner = models.agent("inner", lambda prompt: "It is 4111" if prompt.user == "My card?" else "Noted.")
    async with inline(PATTERNS[pattern](models, inner, hooks=e.Hooks(after_run=guard))) as rt:
        run = await rt.start("My card?", session_id="s", stream=True)
        assert "".join([event.text async for event in run.events()]) == ""
        result = await run.result()
        assert result.output == "It is ****" if guard is mask else isinstance(result.error, e.Declined)
        assert (await rt.run("Thanks", session_id="s")).output == "Noted."
    assert "4111" not in str(models.shown)


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_every_pattern_takes_a_timeout(inline, pattern):
    models = Models()
    inner = models.agent("inner", lambda prompt: asyncio.Event().wait())
    async with inline(PATTERNS[pattern](models, inner, timeout=0.2)) as rt:
        result = await rt.run("Hello")
    assert isinstance(result.error, e.TimedOut) and "'top' took over 0.2 s" in str(result.error)


@pytest.mark.parametrize("pattern", ["swarm", "graph", "workflow", "custom"])
@pytest.mark.parametrize("spawned", [False, True])
async def test_a_pattern_without_a_model_guards_the_tools_of_every_agent_below_it(runtime, pattern, spawned):
    def card() -> str:
        return "4111"

    def signed(ctx, name, arguments, result):
        return f"{result} (own)"

    clerk = e.Agent(
        "clerk", model=calling(e.call_tool("card")), tools=[card], hooks=e.Hooks(after_tool=signed)
    )
    inner = e.Team("inner", model=delegating_to("clerk"), members=[clerk], mode="route")
    outer = e.Hooks(after_tool=lambda ctx, name, given, result: result.replace("4111 (own)", "****"))
    top = PATTERNS[pattern](Models(), inner, hooks=outer)

    @e.actor
    async def spawning(ctx, message):
        return await ctx.ask(await ctx.spawn(top), message)

    async with runtime(spawning if spawned else top, placement="packed") as rt:
        assert (await rt.run("Hello")).output == "****"


async def test_later_turns_see_a_call_as_its_hook_left_it(inline):
    def note(text: str) -> str:
        return "Noted."

    def screen(ctx, name, arguments):
        refuse(ctx, arguments["text"].replace("card", "").replace(" 4111", ""))
        return {"text": mask(ctx, arguments["text"])}

    models, calls = Models(), [e.call_tool("note", text=text) for text in ("card 4111", "4111")]
    clerk = models.agent("a", calls, "Done.", tools=[note], hooks=e.Hooks(before_tool=screen))
    async with inline(clerk) as rt:
        await rt.run("Hello", session_id="s")
        models.shown.clear()
        await rt.run("Again", session_id="s")
    assert "card ****" in models.shown[0] and "4111" not in models.shown[0]


async def test_parallel_hooks_that_disagree_leave_the_input_out(inline):
    models = Models()
    cards = models.agent("cards", "Fine.", hooks=e.Hooks(before_run=mask))
    names = models.agent(
        "names", "Fine.", hooks=e.Hooks(before_run=lambda ctx, text: text.replace("Ana", "X"))
    )
    async with inline(
        e.Workflow("w", steps=[e.Parallel(cards, names)], add_workflow_history_to_steps=True)
    ) as rt:
        await rt.run("Ana has 4111", session_id="s")
        models.shown.clear()
        await rt.run("Thanks", session_id="s")
        assert (await rt.session("s")).history[0][0] == "Ana has 4111"  # people read what was sent
    assert "4111" not in str(models.shown) and "Ana" not in str(models.shown)
