"""Each tool in `elenco.testing` passes good code, and fails bad code."""

import asyncio
import itertools
import pickle

import pytest
from support.scripts import calling, delegating_to

import elenco as e
from elenco import testing


def desk():
    """Its models have no key, so a runtime refuses it as it is."""
    return e.Team("desk", model="openai:gpt-5-mini", members=[e.Agent("orders", model="openai:gpt-5-mini")])


def using(tool):
    return e.Agent("clerk", model=calling(e.call_tool(tool.__name__)), tools=[tool])


def broken() -> str:
    return {}["A1"]


@e.actor
async def counter(ctx, message):
    return await ctx.state.incr("runs")


async def test_a_memory_store_outlives_its_runtime_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept, counts = testing.MemoryStore(), []
    for store in (kept, kept, testing.MemoryStore()):
        async with e.Runtime(counter, store=store, engine="inline") as rt:
            counts.append((await rt.run("go", session_id="s")).output)
    assert counts == [1, 2, 1]
    assert list(tmp_path.iterdir()) == []


async def test_shards_and_runtimes_share_a_memory_store():
    store = testing.MemoryStore()
    async with (
        testing.runtime(counter, store=store, state_shards=2) as one,
        testing.runtime(counter, store=store) as other,
    ):
        assert [(await rt.run("go", session_id="s")).output for rt in (one, other, one)] == [1, 2, 3]


def test_a_memory_store_cannot_go_to_another_process():
    with pytest.raises(e.StoreError, match="engine='inline'"):
        pickle.dumps(testing.MemoryStore())


async def test_models_are_swapped_by_path_and_the_definition_is_unchanged():
    team = desk()
    models = {"desk/orders": e.ScriptedModel("shipped"), "*": delegating_to("orders")}
    async with testing.runtime(team, models=models) as rt:
        assert [member.output for member in (await rt.run("go")).members] == ["shipped"]
    with pytest.raises(e.DefinitionError, match="has no key"):
        async with testing.runtime(team):
            pass


async def test_one_model_serves_every_agent_on_either_engine(runtime):
    async with runtime(desk(), interceptors=[testing.SwapModels(e.ScriptedModel("hello"))]) as rt:
        assert (await rt.run("go")).output == "hello"


async def test_a_spawned_agent_has_its_model_swapped():
    @e.actor
    async def root(ctx, message):
        return await ctx.ask(await ctx.spawn(e.Agent("child", model="openai:gpt-5-mini")), message)

    async with testing.runtime(root, models={"root/child": e.ScriptedModel("hello")}) as rt:
        assert (await rt.run("go")).output == "hello"


@pytest.mark.parametrize(
    ("models", "complaint"),
    [
        ({"desk": e.ScriptedModel("a")}, "desk/orders: the test gives this agent no model"),
        ({"orders": e.ScriptedModel("a"), "*": e.ScriptedModel("b")}, "The agents are desk, desk/orders"),
        ("hello", "is not a model"),
    ],
)
async def test_models_that_do_not_fit_the_topology_are_refused(models, complaint):
    with pytest.raises(e.DefinitionError, match=complaint):
        async with testing.runtime(desk(), models=models):
            pass


async def test_a_tools_exception_fails_the_test_only_when_asked():
    async with testing.runtime(using(broken)) as rt:
        assert (await rt.run("go")).status == "completed"
    with pytest.raises(KeyError, match="A1") as raised:
        async with testing.runtime(using(broken), raise_tool_errors=True) as rt:
            await rt.run("go")
    assert raised.traceback[-1].name == "broken"


async def test_a_members_tool_error_is_shown_with_the_assertion_that_it_broke():
    team = e.Team("desk", model=delegating_to("clerk"), members=[using(broken)])
    with pytest.raises(KeyError) as raised:
        async with testing.runtime(team, raise_tool_errors=True) as rt:
            assert (await rt.run("go")).output == "shipped"
    assert isinstance(raised.value.__context__, AssertionError)


async def test_a_tool_that_pauses_or_declines_is_not_broken():
    async def confirm(ctx: e.Context) -> str:
        await ctx.pause("colour")
        raise e.Declined("Not in stock.")

    async with testing.runtime(using(confirm), raise_tool_errors=True) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id, value="red")
        assert "Not in stock." in (await run.result()).output


async def test_a_tool_is_called_alone_with_a_working_context():
    @e.tool
    async def add_to_cart(ctx: e.Context, item: str) -> str:
        await ctx.state.append("cart", await ctx.step("clean", item.strip))
        await ctx.user_state.incr("items")
        await ctx.emit("added")
        ctx.spend(input_tokens=1)
        return f"{ctx.user_id} {await ctx.ask('counter', item)}"

    async with testing.tool_context(state={"cart": ["tea"]}, user_id="ana", members=[counter]) as ctx:
        assert await add_to_cart(ctx, " milk ") == "ana 1"
        assert await ctx.state.get("cart") == ["tea", "milk"]
    async with testing.tool_context() as ctx:
        assert await ctx.state.get("cart") is None


async def test_a_plain_function_uses_the_context_from_a_thread():
    def count(ctx: e.Context) -> int:
        return ctx.state.incr("calls")

    async with testing.tool_context() as ctx:
        assert [await asyncio.to_thread(count, ctx) for _ in range(2)] == [1, 2]
        assert await ctx.state.get("calls") == 2


async def test_a_tool_that_raises_or_pauses_alone_fails_the_test():
    with pytest.raises(KeyError):
        async with testing.tool_context():
            broken()
    with pytest.raises(e.RequestError, match="no one can answer"):
        async with testing.tool_context() as ctx:
            await ctx.pause("colour")


async def test_sound_code_passes_the_replay_check_in_silence(capsys):
    models = {"desk": delegating_to("orders"), "desk/orders": e.ScriptedModel("shipped")}
    result, recoveries = await testing.check_replay(desk(), "go", models=models)
    assert "shipped" in result.output
    assert recoveries > 10
    assert capsys.readouterr().err == ""


async def test_a_guarded_tool_passes_the_replay_check():
    @e.tool(on_crash="pause")
    def pay() -> str:
        return "paid"

    assert (await testing.check_replay(using(pay), "go")).result.output == "paid"


async def branching(ctx, number):
    await ctx.step(f"step{number}", int)


async def answering(ctx, number):
    return number


async def storing(ctx, number):
    await ctx.state.set("number", number)


@pytest.mark.parametrize(
    ("use", "complaint"),
    [
        (branching, "position 0.1 has the step 'step1'"),
        (answering, "completed with 1. Without a crash it had the actor 'root', completed with 0"),
        (storing, "the session's state is {'number': 1}, and was {'number': 0}"),
    ],
)
async def test_code_that_decides_outside_the_journal_fails_the_replay_check(use, complaint):
    numbers = itertools.count()

    @e.actor
    async def root(ctx, message):
        return await use(ctx, next(numbers))

    with pytest.raises(AssertionError, match="after a crash at record") as raised:
        await testing.check_replay(root, "go")
    assert complaint in str(raised.value)


async def test_code_that_depends_on_a_step_running_fails_the_replay_check():
    @e.actor
    async def root(ctx, message):
        loaded = []  # a replay does not run the step, and so leaves this empty
        await ctx.step("load", loaded.append, "row")
        await ctx.step("use" if loaded else "skip", int)

    with pytest.raises(AssertionError, match="has the step 'skip'"):
        await testing.check_replay(root, "go")


async def adds_to_text(ctx: e.Context) -> int:
    await ctx.state.set("n", "text")
    return await ctx.state.incr("n")


async def asks_no_one(ctx: e.Context) -> str:
    return await ctx.ask("nobody", "hi")


def returns_what_cannot_be_stored() -> object:
    return object()


@pytest.mark.parametrize("tool", [adds_to_text, asks_no_one, returns_what_cannot_be_stored])
async def test_a_tools_misuse_of_the_runtime_fails_the_test(tool):
    agent = e.Agent("a", model=e.ScriptedModel(e.call_tool(tool.__name__), "fine"), tools=[tool])
    with pytest.raises((e.BadValue, e.DefinitionError)):
        async with testing.runtime(agent, raise_tool_errors=True) as rt:
            await rt.run("go")


async def test_nested_contexts_keep_their_own_state():
    async with testing.tool_context() as outer:
        await outer.state.incr("n")
        async with testing.tool_context() as inner:
            assert (await outer.state.incr("n"), await inner.state.incr("n")) == (2, 1)
        assert await outer.state.incr("n") == 3


async def test_the_replay_check_goes_past_pauses_and_reads_a_users_state():
    @e.actor
    async def buggy(ctx, message):
        rows = []
        await ctx.pause("go")
        await ctx.step("load", rows.extend, "ab")
        await ctx.user_state.set("rows", len(rows))
        return float("nan")

    assert (await testing.check_replay(buggy, "go", user_id="ana")).result.status == "paused"
    with pytest.raises(AssertionError, match="the user's state is"):
        await testing.check_replay(buggy, "go", user_id="ana", approve=True)
