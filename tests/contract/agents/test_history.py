"""Holding a conversation to a budget."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripts import delegating_to
from support.server import completion, refusal

import elenco as e
from elenco.actors.agents.transcript import checked
from elenco.actors.agents.window import Window
from elenco.actors.stores.reader import StoreReader
from elenco.testing import check_replay

TEXT = st.integers(1, 900).map(lambda length: "é" * length)


@st.composite
def conversations(draw):
    messages = [e.Message("system", "rules")]
    for turns_left in reversed(range(draw(st.integers(1, 4)))):
        messages.append(e.Message("user", f"{turns_left} {draw(TEXT)}"))
        for results in draw(st.lists(st.lists(TEXT, min_size=1, max_size=3), max_size=3)):
            calls = [e.ToolCall("f", "{}", f"{len(messages)}.{n}") for n in range(len(results))]
            messages.append(e.Message("assistant", tool_calls=calls))
            messages += [
                e.Message("tool", text, call_id=c.id) for c, text in zip(calls, results, strict=True)
            ]
        messages += [e.Message("assistant", draw(TEXT))] * bool(turns_left)
    return messages


@given(conversations(), st.integers(1, 5000))
def test_any_budget_leaves_a_valid_transcript_with_the_question(messages, budget):
    shown = checked(Window(messages).fitted(budget), "window")
    question = next(message for message in reversed(messages) if message.role == "user")
    assert shown[0] == messages[0] and shown[1].role == "user" and question in shown
    assert shown[-1].call_id == messages[-1].call_id
    assert sum(message.tokens() for message in shown) <= max(budget, question.tokens() + 180)
    assert shown == messages or Window(messages).tokens() > budget


def padded(number):
    return f"q{number} " + "x" * 400


async def test_old_turns_are_left_out_but_not_lost(inline):
    def seen(prompt):
        return " ".join(message.content[:2] for message in prompt.messages if message.role == "user")

    async with inline(e.Agent("a", model=e.ScriptedModel(seen), history_tokens=300)) as rt:
        answers = [(await rt.run(padded(number), session_id="s")).output for number in range(4)]
    async with inline(e.Agent("a", model=e.ScriptedModel(seen))) as rt:
        answers.append((await rt.run(padded(4), session_id="s")).output)
    assert answers == ["q0", "q0 q1", "q1 q2", "q2 q3", "q0 q1 q2 q3 q4"]


def summing_up(reply):
    """A model whose summaries list the marks that it was shown, and which otherwise gives `reply`."""

    def script(prompt):
        marks = [word for word in prompt.text.split() if word[0] == "q" and word[1:].isdigit()]
        return " ".join(["Seen", *marks]) if prompt.text.startswith("Summarize") else reply(prompt, marks)

    return e.ScriptedModel(script)


@pytest.mark.parametrize("leads", [False, True])
async def test_summaries_lose_nothing_repeat_nothing_and_are_rare(inline, leads):
    def reply(prompt, marks):
        assert sum(message.tokens() for message in prompt.messages[1:]) <= 1000
        if leads and not prompt.results:
            return e.call_tool("transfer_to_m", task="go")
        return "=" + ",".join(marks)

    options = {"model": summing_up(reply), "history_tokens": 1000, "summarize": True}
    member = e.Agent("m", model=e.ScriptedModel(e.call_tool("unknown"), "ok"))
    async with inline(
        e.Supervisor("a", members=[member], **options) if leads else e.Agent("a", **options)
    ) as rt:
        results = [await rt.run(padded(number), session_id="s") for number in range(20)]
    assert [result.output for result in results] == [
        "=" + ",".join(f"q{n}" for n in range(k + 1)) for k in range(20)
    ]
    summaries = sum(node.name == "summary" for result in results for node in result.tree.walk())
    assert 2 <= summaries <= 8


async def test_a_summary_within_a_turn_survives_every_restart():
    def page(number: int) -> str:
        return padded(number)

    def reply(prompt, marks):
        return e.call_tool("page", number=len(marks)) if len(marks) < 6 else ",".join(marks)

    agent = e.Agent("a", model=summing_up(reply), tools=[page], history_tokens=400, summarize=True)
    result, _ = await check_replay(agent, "read")
    assert result.output == "q0,q1,q2,q3,q4,q5" and result.usage.model_calls > 7


async def test_an_overflow_trims_and_retries(server, inline):
    def small(body):
        if sum(len(message["content"] or "") for message in body["messages"]) > 1500:
            return refusal(400, "Too long.", "context_length_exceeded")
        asks = body["messages"][-1]["content"] == "dump"
        return completion(None, ("c", "dump", "{}")) if asks else completion("ok")

    def dump() -> str:
        return "start" + "x" * 50_000 + "end"

    async with inline(e.Agent("a", model=server.model(small), tools=[dump])) as rt:
        for message in [*map(padded, range(6)), "dump"]:
            assert (await rt.run(message, session_id="s")).output == "ok"
        clipped = server.bodies[-1]["messages"][-1]["content"]
        assert clipped.startswith("start") and clipped.endswith("end") and "left out" in clipped
        assert isinstance((await rt.run("x" * 2000, session_id="s")).error, e.ContextOverflow)
        assert (await rt.run("hi", session_id="s")).output == "ok"


def narrow(model, tokens):
    """The same script, behind a context of that size."""

    def script(prompt):
        if sum(message.tokens() for message in prompt.messages) > tokens:
            raise e.ContextOverflow("is full.")
        return model._replies[0](prompt)

    return e.ScriptedModel(script)


async def test_overflows_and_summaries_together_survive_every_restart():
    def page(number: int) -> str:
        return padded(number) * (1 if number else 10_000)

    def reply(prompt, marks):
        last = max(
            (int(json.loads(c.arguments)["number"]) for m in prompt.messages for c in m.tool_calls),
            default=-1,
        )
        return e.call_tool("page", number=last + 1) if last < 6 else "done"

    agent = e.Agent(
        "a", model=narrow(summing_up(reply), 300), tools=[page], history_tokens=700, summarize=True
    )
    result, _ = await check_replay(agent, "read")
    assert result.output == "done"


async def test_a_long_given_history_is_summarized_whole(inline):
    agent = e.Agent(
        "a", model=summing_up(lambda _, marks: ",".join(marks)), history_tokens=500, summarize=True
    )
    history = [e.Message(("user", "assistant")[n % 2], padded(n)) for n in range(40)]
    async with inline(agent) as rt:
        assert (await rt.run("go", history=history)).output == ",".join(f"q{n}" for n in range(40))


@pytest.mark.parametrize("result", [lambda: "x" * 9 * 2**20, lambda: e.Image(b"x" * 9 * 2**20, "image/png")])
@pytest.mark.parametrize("kind", ["agent", "swarm", "supervisor"])
async def test_a_turn_too_large_to_store_is_clipped_and_the_session_goes_on(inline, result, kind):
    def script(prompt):
        return "ok" if len(prompt.results) == 2 else e.call_tool("dump")

    def handing(prompt):
        return e.call_tool("handoff", to_agent="b") if prompt.results else e.call_tool("dump")

    model, tools = e.ScriptedModel(script), [e.tool(result, name="dump")]
    members = [e.Agent("a", model=e.ScriptedModel(handing), tools=tools)]
    members.append(e.Agent("b", model=e.ScriptedModel(e.call_tool("dump"), "ok"), tools=tools))
    root = {
        "agent": e.Agent("a", model=model, tools=tools),
        "swarm": e.Swarm("s", members=members),
        "supervisor": e.Supervisor("s", model=model, tools=tools, timeout=99),
    }[kind]
    async with inline(root) as rt:
        assert [(await rt.run("go", session_id="s")).output for _ in range(2)] == ["ok", "ok"]


def remembering(name="chef", tokens=8000):
    model = summing_up(lambda _, marks: "=" + ",".join(dict.fromkeys(marks)))
    return e.Agent(name, model=model, history_tokens=tokens, summarize=True)


@pytest.mark.parametrize("tokens", [300, 8000])
@pytest.mark.parametrize(
    "root",
    [
        lambda chef: chef,
        lambda chef: e.Swarm("s", members=[chef]),
        lambda chef: e.Workflow("w", steps=[chef], add_workflow_history_to_steps=True),
        lambda chef: e.Team(
            "t", model=delegating_to("chef"), members=[chef], mode="route", add_team_history_to_members=True
        ),
    ],
    ids=["agent", "swarm", "workflow", "team"],
)
async def test_turns_past_history_turns_are_shown_or_summed_up(inline, root, tokens):
    async with inline(root(remembering(tokens=tokens)), history_turns=2) as rt:
        results = [await rt.run(f"q{number} {'x' * 100}", session_id="s") for number in range(12)]
    assert results[-1].output == "=" + ",".join(f"q{number}" for number in range(12))


async def test_turns_that_a_summary_stands_for_are_not_read_again(inline, monkeypatch):
    read, turns = [], StoreReader.turns

    async def counting(*given):
        read.append(len((page := await turns(*given)).turns))
        return page

    monkeypatch.setattr(StoreReader, "turns", counting)
    async with inline(remembering(tokens=300), history_turns=2) as rt:
        for number in range(40):
            read.clear()
            await rt.run(f"{'x' * 100} {number}", session_id="s")
    assert 2 <= sum(read) <= 16


async def test_no_part_of_a_long_history_or_a_long_message_goes_unread(inline):
    history = [
        e.Message("user", " ".join(padded(number) for number in range(120))),
        e.Message("assistant", "ok"),
    ]
    seen = []
    model = e.ScriptedModel(lambda prompt: seen.append(prompt.user) or "Noted.")
    async with inline(e.Agent("a", model=model, history_tokens=500, summarize=True)) as rt:
        await rt.run("go", history=history)
    assert sum(text.count("x") for text in seen) == 120 * 400


def counting_summaries(summaries, **options):
    def reply(prompt):
        if prompt.messages[0].content.startswith("Summarize"):
            summaries.append(prompt.text)
        return "ok"

    return e.Agent("a", model=e.ScriptedModel(reply), **options)


async def test_a_member_sums_up_each_message_once(inline):
    member = counting_summaries(summaries := [], history_tokens=1000, summarize=True)
    model = e.ScriptedModel(e.call_tool("transfer_to_a", task="go"), "fine")
    async with inline(e.Supervisor("s", model=model, members=[member]), history_turns=5) as rt:
        for number in range(25):
            result = await rt.run(f"<{number}> " + "word " * 100, session_id="s")
        assert result.state == {}
    assert sum("<0>" in text for text in summaries) == 1


async def test_a_summary_that_a_limit_cuts_short_goes_on_in_the_next_turn(inline):
    async with inline(counting_summaries([])) as rt:
        for _ in range(60):
            await rt.run("word " * 100, session_id="s")
    async with inline(counting_summaries([], history_tokens=1000, summarize=True)) as rt:
        ends = [(await rt.run("hi", session_id="s", limits=e.Limits(model_calls=8))).status for _ in "abcd"]
    assert (ends[0], ends[-1]) == ("limit_reached", "completed")
