import asyncio

import pytest
from support.scripts import calling, relay, saying

import elenco as e


async def test_calls_in_one_reply_run_together_and_are_answered_in_order(inline):
    second_ran = asyncio.Event()

    async def first() -> str:
        await second_ran.wait()
        return "one"

    async def second() -> dict:
        second_ran.set()
        return {"two": (2,)}

    model = calling(e.call_tool("first"), e.call_tool("second"))
    async with inline(e.Agent("a", model=model, tools=[first, second])) as rt:
        assert (await rt.run("go")).output == 'one | {"two":[2]}'


async def test_mistakes_and_failures_go_back_to_the_model(inline, tally):
    def add(a: int) -> int:
        tally.add(a)
        raise KeyError(a)

    def opaque():
        return object()

    @e.tool(timeout=0.01)
    async def slow():
        await asyncio.Event().wait()

    calls = [("sum", {}), ("add", {"a": "x"}), ("add", {"a": 1}), ("opaque", {}), ("slow", {})]
    model = calling(*(e.call_tool(name, **arguments) for name, arguments in calls))
    async with inline(e.Agent("a", model=model, tools=[add, opaque, slow])) as rt:
        unknown, invalid, raised, unstorable, late = (await rt.run("go")).output.split(" | ")
    assert unknown == "Error: there is no tool 'sum'. Your tools are: add, opaque, slow."
    assert "add did not run" in invalid and tally.entries == ["1"]
    assert raised == "Error: add failed. KeyError: 1"
    assert "the result of 'opaque' cannot be stored" in unstorable and "took over 0.01 s" in late


@pytest.mark.parametrize(("max_turns", "status", "ticks"), [(3, "completed", 2), (2, "limit_reached", 1)])
async def test_an_answer_on_the_last_turn_counts(inline, tally, max_turns, status, ticks):
    def tick():
        tally.add("tick")

    model = e.ScriptedModel(e.call_tool("tick"), e.call_tool("tick"), "done")
    async with inline(e.Agent("a", model=model, tools=[tick], max_turns=max_turns)) as rt:
        result = await rt.run("go")
    assert (result.status, result.usage.model_calls, len(tally.entries)) == (status, max_turns, ticks)


async def test_a_session_remembers_its_turns_with_their_tool_results(inline):
    def secret() -> str:
        return "swordfish"

    def script(prompt):
        return {"fetch": e.call_tool("secret"), "recall": prompt.text}[prompt.user]

    async with inline(e.Agent("a", model=e.ScriptedModel(script, "ok"), tools=[secret])) as rt:
        statuses = [(await rt.run(message, session_id="s")).status for message in ("fetch", "break")]
        assert statuses == ["completed", "failed"]
        *recalled, note, _ = (await rt.run("recall", session_id="s")).output.split("\n")
        assert recalled == ["fetch", "", "swordfish", "ok", "break"] and "did not finish" in note
        assert (await rt.run("recall", session_id="other")).output == "recall"


async def test_instructions_follow_the_state(inline):
    async def bump(ctx: e.Context):
        await ctx.state.incr("n")

    model = e.ScriptedModel(e.call_tool("bump"), lambda prompt: prompt.messages[0].content)
    agent = e.Agent(
        "a", model=model, tools=[bump], instructions=lambda s: f"n={s['n']}", initial_state={"n": 1}
    )
    async with inline(agent) as rt:
        assert (await rt.run("go")).output == "n=2"


async def test_a_tool_can_ask_another_actor(inline):
    expert = saying("expert")

    def consult(ctx: e.Context, question: str) -> str:
        return ctx.ask(expert, question)

    model = e.ScriptedModel(e.call_tool("consult", question="why"), relay)
    async with inline(e.Agent("a", model=model, tools=[consult], members=[expert])) as rt:
        assert (await rt.run("go")).output == "expert(why)"


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: e.Agent("my agent", model="openai:x"), "'my agent' cannot be a name"),
        (lambda: e.Agent("a", model="gpt-5"), "a: model='gpt-5' is not a model"),
        (lambda: e.Agent("a", model="openai:x", instruction="hi"), "a: Agent has no option 'instruction'"),
        (lambda: e.Agent("a", model="openai:x", replicas=0), "a: replicas=0 must be"),
        (lambda: e.actor(relay), r"async def relay\(ctx, message\)"),
        (lambda: e.Runtime(relay), "is not an actor"),
        (lambda: e.Runtime(saying("a"), engine="local"), "not one of ray, inline"),
        (lambda: e.Limits(seconds=True), "above 0"),
        (lambda: e.Limits(depth=500), "past the most"),
        (lambda: e.Limits(seconds=-1), "above 0"),
    ],
)
def test_a_bad_definition_is_refused_at_construction(define, message):
    with pytest.raises(e.DefinitionError, match=message):
        define()
