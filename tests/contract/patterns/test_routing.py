import asyncio

import pytest
from support.scripts import broken, calling, relay, saying

import elenco as e


async def test_actors_and_functions_in_one_reply_are_one_parallel_group(run):
    both = asyncio.Barrier(2)

    async def fetch() -> str:
        await both.wait()
        return "fetched"

    @e.actor
    async def expert(ctx, task):
        await both.wait()
        return task

    model = calling(e.call_tool("expert", task="why"), e.call_tool("fetch"), e.call_tool("broken", task=""))
    result = await run(e.Agent("a", model=model, tools=[expert, fetch, broken]))
    assert result.output == "why | fetched | Error: a/broken failed. RuntimeError: out of order"


async def test_a_router_replaces_or_keeps_the_models_choice(replayed):
    critic = saying("critic")

    def weigh(kilos: int = 1) -> int:
        return kilos

    def router(reply, ctx):
        if reply.content == "draft":
            return [critic, (critic, "again"), weigh, e.call_tool("weigh", kilos=ctx.state.incr("n", 5))]
        return None

    model = e.ScriptedModel("draft", e.call_tool("critic", task="hidden"), relay)
    output = (
        await replayed(e.Agent("a", model=model, tools=[weigh], members=[critic], router=router))
    ).output
    assert output.startswith("critic(draft) | critic(again) | 1 | 5 | Error: there is no tool 'critic'")


async def test_a_router_can_end_the_work_and_cannot_loop_for_ever_or_choose_a_stranger(run):
    def agent(actions):
        return saying("a", "text", tools=[saying("b")], router=lambda reply, ctx: actions, max_turns=2)

    assert (await run(agent([]))).output == "text"
    assert (await run(agent([e.call_tool("b", task="x")]))).status == "limit_reached"
    assert "chose 'z', which it lacks" in str((await run(agent([saying("z")]))).error)


async def test_a_router_takes_the_context_first_last_or_not_at_all(run):
    def ask(reply):
        return [e.call_tool("b", task=reply.content)] if reply.content == "draft" else None

    for router in (ask, lambda ctx, reply: ask(reply), lambda reply, ctx: ask(reply)):
        agent = e.Agent("a", model=e.ScriptedModel("draft", relay), members=[saying("b")], router=router)
        assert (await run(agent)).output == "b(draft)"
    with pytest.raises(e.DefinitionError, match="must take the model's reply"):
        saying("a", router=lambda: None)
