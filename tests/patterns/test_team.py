import pytest
from support.scripts import broadcasting, calling, delegating_to, relay, saying

import elenco as e


def delegate(member, task="task"):
    return e.call_tool("delegate_task_to_member", member_id=member, task=task)


@e.actor
async def broken(ctx, message):
    raise RuntimeError("out of order")


@pytest.fixture
def run(inline):
    async def run(root, message="go"):
        async with inline(root) as rt:
            return await rt.run(message)

    return run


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
