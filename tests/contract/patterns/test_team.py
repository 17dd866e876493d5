import pytest
from support.scripts import broadcasting, broken, calling, delegating_to, echoing, relay, saying

import elenco as e


def delegate(member, task="task"):
    return e.call_tool("delegate_task_to_member", member_id=member, task=task)


async def test_the_leader_sees_the_roster_and_a_member_only_its_task(run):
    member = e.Agent("a", model=e.ScriptedModel(lambda prompt: f"<{prompt.text}>"), description="Counts")
    leader = e.ScriptedModel(delegate("a"), lambda prompt: prompt.text)
    seen = (await run(e.Team("t", model=leader, members=[member], instructions="Be kind."), "private")).output
    assert seen.startswith("Be kind.") and "- a: Counts" in seen and seen.endswith("<task>")


async def test_coordinate_delegates_many_times_and_hears_of_failures(run):
    model = e.ScriptedModel(
        [delegate("a", "1"), delegate("broken")], delegate("nobody"), delegate("a", "2"), relay
    )
    result = await run(e.Team("t", model=model, members=[saying("a"), broken]))
    assert result.output.split(" | ") == [
        "a(1)",
        "Error: t/broken failed. RuntimeError: out of order",
        "Error: there is no member_id 'nobody'. Choose from a, broken.",
        "a(2)",
    ]


async def test_route_gives_one_members_answer_unchanged(run):
    @e.actor
    async def typed(ctx, message):
        return {"total": 3}

    model = e.ScriptedModel(delegate("nobody"), [delegate("typed"), delegate("a")])
    result = await run(e.Team("t", model=model, members=[typed, saying("a")], mode="route", max_turns=2))
    assert (result.output, result.usage.model_calls) == ({"total": 3}, 2)


async def test_a_failed_member_fails_a_route(run):
    result = await run(e.Team("t", model=calling(delegate("broken")), members=[broken], mode="route"))
    assert (result.status, str(result.error)) == ("failed", "t/broken: RuntimeError: out of order")


async def test_broadcast_labels_every_answer_and_failure_in_roster_order(run):
    result = await run(
        e.Team("t", model=broadcasting(), members=[saying("b"), broken, saying("a")], mode="broadcast")
    )
    assert result.output == "b: b(go)\n\nbroken failed: RuntimeError: out of order\n\na: a(go)"


@pytest.mark.parametrize("mode", ["coordinate", "route", "broadcast"])
async def test_a_members_limit_ends_the_whole_run(run, mode):
    looping = e.Agent("a", model=e.ScriptedModel(e.call_tool("none")), max_turns=2)
    model = broadcasting() if mode == "broadcast" else delegating_to("a")
    result = await run(e.Team("t", model=model, members=[looping], mode=mode))
    assert (result.status, result.error.place) == ("limit_reached", "t/a")


async def test_teams_nest_and_the_result_holds_the_whole_tree(run):
    team = saying("t0")
    for depth in range(1, 13):
        team = e.Team(
            f"t{depth}",
            model=delegating_to(team.name),
            members=[team],
            mode=("coordinate", "route")[depth % 2],
        )
    result = await run(team)
    actors = [node for node in result.tree.walk() if node.kind == "actor"]
    assert [node.name for node in actors] == [f"t{depth}" for depth in range(12, -1, -1)]
    assert {(node.status, node.output) for node in actors} == {("completed", "t0(go)")}
    assert (result.usage.model_calls, actors[-1].usage.model_calls) == (
        19,
        1,
    ) and result.tree.usage == result.usage


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": []}, "at least one member"),
        ({"members": [saying("a"), saying("a")]}, "2 members are named 'a'"),
        ({"members": [relay]}, "is not an actor"),
        ({"members": saying("a")}, "members must be a list"),
        ({"members": [saying("a")], "mode": "vote"}, "not one of coordinate, route, broadcast"),
    ],
)
def test_a_bad_team_is_refused_at_construction(options, message):
    with pytest.raises(e.DefinitionError, match=f"^t: .*{message}"):
        e.Team("t", model="openai:any", **options)


async def test_members_can_get_the_users_input_in_place_of_the_task(run):
    team = e.Team("t", model=calling(delegate("a")), members=[saying("a")], determine_input_for_members=False)
    assert (await run(team, "as typed")).output == "a(as typed)"


@pytest.mark.parametrize("shared", [True, False])
async def test_later_members_can_see_earlier_results(replayed, shared):
    model = e.ScriptedModel(delegate("a", "find"), delegate("b"), lambda prompt: prompt.results[-1])
    team = e.Team(
        "t", model=model, members=[saying("a", "FACT"), echoing("b")], share_member_interactions=shared
    )
    assert ("a, find: FACT" in (await replayed(team)).output) == shared


@pytest.mark.parametrize("shown", [True, False])
async def test_members_can_see_the_sessions_earlier_turns(inline, shown):
    team = e.Team(
        "t", model=calling(delegate("a")), members=[echoing("a")], add_team_history_to_members=shown
    )
    async with inline(team) as rt:
        _, second = [await rt.run(message, session_id="s") for message in ("EARLIER", "now")]
    assert ("EARLIER" in second.output) == shown


async def test_member_events_can_be_left_out_but_their_pauses_and_results_are_not(inline):
    pay = e.tool(name="pay", approval=True)(lambda: "paid")
    inner = e.Team(
        "in", model=delegating_to("a"), members=[e.Agent("a", model=calling(e.call_tool("pay")), tools=[pay])]
    )
    async with inline(
        e.Team("t", model=delegating_to("in"), members=[inner], stream_member_events=False)
    ) as rt:
        run = await rt.start("go", stream=True)
        await run.answer((await run.result()).pauses[0].id)
        events = [event async for event in run.events()]
        result = await run.result()
    assert [event.type for event in events if event.path != "t"] == ["pause", "answer"]
    assert "".join(event.text for event in events) == "paid" and result.usage.model_calls == 6


async def test_an_actor_among_a_teams_tools_is_not_on_its_roster(run):
    model = e.ScriptedModel([e.call_tool("helper", task="x"), delegate("helper")], relay)
    result = await run(e.Team("t", model=model, members=[saying("a")], tools=[saying("helper")]))
    assert result.output == "helper(x) | Error: there is no member_id 'helper'. Choose from a."


async def test_an_answer_is_shared_whatever_it_begins_with_and_a_failure_never_is(run):
    asks = [
        e.call_tool("delegate_task_to_member", member_id=name, task="go") for name in ("log", "broken", "c")
    ]
    members = [saying("log", "Error: 42 is the most frequent"), broken, saying("c")]
    leader = e.ScriptedModel(*asks, lambda prompt: prompt.results[-1])
    shown = (await run(e.Team("t", model=leader, members=members, share_member_interactions=True))).output
    assert "Error: 42 is the most frequent" in shown and "out of order" not in shown
