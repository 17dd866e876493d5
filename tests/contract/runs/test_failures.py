"""A failure is recorded like a result, and whoever looks for it finds it."""

import asyncio
import logging

import pytest
from support.scripts import calling, delegating_to, desk, saying

import elenco as e


class TooLittle(ValueError):
    def __init__(self, balance):
        super().__init__(f"only {balance} left")
        self.balance = balance


class Frozen(e.Declined):
    pass


@pytest.mark.parametrize(
    "error", [TooLittle(7), KeyError("k"), Frozen("Frozen."), e.BadValue("Bad."), OSError(2, "no")]
)
async def test_a_refused_update_raises_the_same_on_every_attempt(runtime, error):
    kind, arguments = type(error), (7,) if isinstance(error, TooLittle) else error.args

    def withdraw(balance):
        if balance < 50:
            raise kind(*arguments)
        return balance - 50

    @e.actor
    async def bank(ctx, message):
        if message == "top up":
            return await ctx.user_state.set("balance", 100)
        try:
            seen = await ctx.user_state.update("balance", withdraw, 0)
        except kind as caught:
            seen = getattr(caught, "message", str(caught)), caught.args, getattr(caught, "balance", None)
        await ctx.pause("confirm", seen)
        return seen

    async with runtime(bank) as rt:
        run = await rt.start("buy", user_id="u")
        (pause,) = (await run.result()).pauses
        await rt.run("top up", user_id="u")
        await run.answer(pause.id)
        assert (await run.result()).output == pause.details
        assert pause.details[0] == str(error) and await rt.user_state("u") == {"balance": 100}


@pytest.mark.parametrize(
    "act",
    [
        lambda ctx, value: ctx.state.set("k", value),
        lambda ctx, value: ctx.emit("noted", value),
        lambda ctx, value: ctx.ask("member", value),
        lambda ctx, value: ctx.pause("check", value),
        lambda ctx, value: ctx.step("work", int, details=value),
    ],
)
async def test_an_act_that_could_not_be_stored_fails_on_replay_too(inline, act):
    given = [1, object()]

    @e.actor(members=[saying("member")])
    async def root(ctx, message):
        try:
            await act(ctx, given.pop())
        except e.BadValue:
            await ctx.pause("confirm")
            return "refused"

    async with inline(root) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == "refused"


def lookup(order_id: str) -> str:
    try:
        return {}[order_id]
    except KeyError as error:
        raise RuntimeError("the lookup failed") from error


async def test_a_tools_bug_is_in_the_result_with_its_line_and_its_cause(runtime):
    async with runtime(desk(lookup)) as rt:
        result = await rt.run("o1")
    (node,) = result.errors
    assert (result.status, node.kind, node.path) == ("completed", "tool", "desk/orders")
    assert node.error.location.endswith(f"test_failures.py, line {lookup.__code__.co_firstlineno + 4}")
    assert isinstance(raised := node.error.__cause__, RuntimeError) and str(raised) == "the lookup failed"
    assert isinstance(raised.__cause__, KeyError) and "KeyError: 'o1'" in node.error.__notes__[0]


async def test_a_bug_is_logged_once_however_far_it_travels(inline, caplog):
    flow = e.Workflow("flow", steps=[e.Steps(e.Step("find", lambda step: lookup("o1")))])
    async with inline(e.Team("desk", model=delegating_to("flow"), members=[flow], mode="route")) as rt:
        result = await rt.run("go")
    (record,) = [each for each in caplog.records if each.levelno >= logging.ERROR]
    assert record.getMessage() == "desk/flow: the attempt 'find' raised an exception"
    assert "in lookup" in caplog.text and isinstance(result.error.__cause__.__cause__, KeyError)
    assert [node.kind for node in result.errors] == ["attempt", "step", "step", "actor", "tool", "actor"]


async def test_without_a_log_handler_the_traceback_holds_no_terminal_commands(inline, monkeypatch, capsys):
    def broken(order_id: str) -> str:
        raise ValueError(order_id)

    monkeypatch.setattr(logging.getLogger("elenco"), "propagate", False)
    async with inline(desk(e.tool(broken, name="lookup"))) as rt:
        await rt.run("\x1b[2J")
    printed = capsys.readouterr().err
    assert "ValueError: \\x1b[2J" in printed and "\x1b" not in printed


async def test_an_error_of_ours_keeps_its_cause_and_a_group_names_its_first_error(inline):
    def refuse() -> str:
        raise e.Declined("No.") from ConnectionError("the ledger is down")

    async def fan_out() -> str:
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(int, "x"))

    model = calling(e.call_tool("refuse"), e.call_tool("fan_out"))
    async with inline(e.Agent("a", model=model, tools=[refuse, fan_out])) as rt:
        declined, group = [node.error for node in (await rt.run("go")).errors]
    assert isinstance(declined.__cause__, ConnectionError) and "ledger is down" in declined.__notes__[0]
    assert group.message.startswith("ValueError: invalid literal")


async def test_a_result_has_its_tool_calls_members_and_state(inline):
    async def lookup(ctx: e.Context, order_id: str) -> str:
        await ctx.state.set("last", order_id * (2**20 if order_id == "big" else 1))
        return "shipped"

    async with inline(desk(lookup)) as rt:
        first, second, large = [await rt.run(order, session_id="s") for order in ("o1", "o2", "big")]
    assert [(node.name, node.output) for node in first.members] == [("orders", "shipped")]
    assert [node.name for node in first.tool_calls] == ["delegate_task_to_member", "lookup"]
    assert (first.errors, first.state, second.state) == ([], {"last": "o1"}, {"last": "o2"})
    with pytest.raises(e.RequestError, match=r"Read it with rt\.state"):
        _ = large.state


async def test_a_model_node_names_the_fallback_that_answered(ask):
    def down(prompt):
        raise e.ModelUnavailable("is down.")

    result, _ = await ask(
        e.ScriptedModel(down, name="first", fallbacks=[e.ScriptedModel("Hi", name="second")])
    )
    assert result.tree.children[0].input == "second"


def ring():
    a, b = (e.Agent(own, model=e.ScriptedModel(e.call_tool(to, task="go"))) for own, to in ("ab", "ba"))
    return e.Graph("ring", edges=[(a, b), (b, a)], mode="delegate")


def bouncing():
    members = [
        e.Agent(own, model=e.ScriptedModel(e.call_tool("handoff", to_agent=to))) for own, to in ("ab", "ba")
    ]
    return e.Swarm("desk", members=members)


def insisting():
    model = e.ScriptedModel(e.call_tool("delegate_task_to_member", member_id="b", task="Again"))
    return e.Team("a", model=model, members=[saying("b"), saying("c")], max_turns=4)


@pytest.mark.parametrize(
    ("root", "limits", "culprits"),
    [
        (ring, None, "Its last calls went b -> a -> b."),
        (ring, e.Limits(model_calls=5), "Model calls: 3 by ring/a, 2 by ring/b."),
        (bouncing, None, "The last went b -> a -> b -> a -> b."),
        (insisting, None, "it called delegate_task_to_member for b 4 times"),
    ],
)
async def test_an_error_at_a_limit_names_the_actors_that_looped(inline, root, limits, culprits):
    async with inline(root()) as rt:
        error = (await rt.run("go", limits=limits)).error
    assert isinstance(error, e.LimitReached) and culprits in error.message
