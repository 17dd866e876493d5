import pytest
from support.scripts import echoing, heard, relay, saying

import elenco as e


def to(name):
    return e.call_tool("handoff", to_agent=name, reason="yours")


def member(name, *replies, **options):
    return e.Agent(name, model=e.ScriptedModel(*replies), **options)


def offered(prompt):
    return str([tool.parameters["properties"]["to_agent"]["enum"] for tool in prompt.tools])


async def test_tools_finish_first_the_first_handoff_wins_and_the_receiver_sees_it_all(replayed):
    a = member("a", [to("b"), e.call_tool("note"), to("c")], tools=[e.tool(name="note")(lambda: "NOTE")])
    result = await replayed(e.Swarm("s", members=[a, echoing("b"), saying("c")]), "QUESTION")
    assert result.output.startswith("b saw [QUESTION") and result.output.count("QUESTION") == 1
    assert "NOTE" in result.output and "Not run" in result.output and "handoff" not in a.tools


async def test_control_can_come_back_and_each_handoff_is_an_event(inline):
    swarm = e.Swarm("s", members=[member("a", to("b"), "done", concurrency=1), member("b", to("a"))])
    async with inline(swarm) as rt:
        *handoffs, _ = await heard(rt, "go", "handoff", "run_completed")
    assert [(each["from"], each["to"]) for each in handoffs] == [("a", "b"), ("b", "a")]


@pytest.mark.parametrize(
    ("allowed", "tools"), [({}, "[['b', 'c']]"), ({"a": ["c"]}, "[['c']]"), ({"a": []}, "[]")]
)
async def test_a_member_is_offered_only_its_edges(run, allowed, tools):
    members = [saying("b"), member("a", offered), saying("c")]
    assert (await run(e.Swarm("s", members=members, root="a", can_handoff_to=allowed))).output == tools


async def test_a_forbidden_handoff_goes_back_to_the_model(run):
    members = [member("a", to("c"), relay), saying("b"), saying("c")]
    result = await run(e.Swarm("s", members=members, can_handoff_to={"a": ["b"]}))
    assert result.output == "Error: there is no to_agent 'c'. Choose from b."


@pytest.mark.parametrize(("restart", "calls"), [(False, 1), (True, 2)])
async def test_the_next_turn_goes_to_the_last_active_member(run, restart, calls):
    swarm = e.Swarm("s", members=[member("a", to("b")), echoing("b")], restart_at_root=restart)
    _, second = [await run(swarm, message, session_id="s") for message in ("FIRST", "SECOND")]
    assert second.usage.model_calls == calls and "FIRST" in second.output


async def test_handoffs_are_bounded(run):
    result = await run(e.Swarm("s", members=[member("a", to("b")), member("b", to("a"))], max_handoffs=3))
    assert (result.status, result.usage.model_calls) == ("limit_reached", 4)


async def test_a_custom_actor_hands_off_by_returning_a_value(run):
    @e.actor
    async def triage(ctx, message):
        return e.Handoff(message)

    swarm = e.Swarm("s", members=[triage, saying("b")])
    assert (await run(swarm, "b")).output == "b(b)"
    assert "'triage' cannot hand off to 'z'. It can reach b." in str((await run(swarm, "z")).error)


async def test_a_swarm_inside_a_swarm_carries_the_conversation_on(run):
    inner = e.Swarm("inner", members=[member("x", to("y")), echoing("y")])
    swarm = e.Swarm("s", members=[member("a", to("inner")), inner])
    first, second = [await run(swarm, message, session_id="s") for message in ("FIRST", "SECOND")]
    assert first.output.count("FIRST") == 1 and second.usage.model_calls == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"can_handoff_to": {"a": ["reveiw"]}}, "'a' cannot hand off to 'reveiw'. It can reach b."),
        ({"can_handoff_to": {"z": []}}, "names 'z'. Its members are a and b."),
        ({"can_handoff_to": {"a": "b"}}, "must be a list"),
        ({"root": "z"}, "root 'z' is not one of a and b"),
        ({"members": []}, "at least one member"),
    ],
)
def test_a_bad_swarm_is_refused_at_construction(options, message):
    with pytest.raises(e.DefinitionError, match=f"^s: .*{message}"):
        e.Swarm("s", **{"members": [saying("a"), saying("b")], **options})


async def test_any_kind_of_agent_can_hand_off_and_a_supervisor_still_passes_its_task(run):
    task = e.call_tool("create_task", title="t", description="d", assignee="x")
    crew = e.Team("crew", model=e.ScriptedModel(task, to("plan")), members=[saying("x")], mode="tasks")
    plan = e.Planner(
        "plan", model=e.ScriptedModel(to("boss")), members=[saying("x")], prompt="Plan.", parser=str.split
    )
    boss = e.Supervisor(
        "boss", model=e.ScriptedModel(e.call_tool("transfer_to_x", task="TASK"), relay), members=[saying("x")]
    )
    assert (await run(e.Swarm("s", members=[crew, plan, boss]))).output == "x(TASK)"
