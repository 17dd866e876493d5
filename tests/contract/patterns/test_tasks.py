from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from support.scripts import broken, heard, relay, saying

import elenco as e
from elenco.topology.teams import board


def create(assignee, *depends_on):
    return e.call_tool("create_task", title="Do", description="it", assignee=assignee, depends_on=depends_on)


def execute(*ids):
    if len(ids) > 1:
        return e.call_tool("execute_tasks_parallel", task_ids=ids)
    return e.call_tool("execute_task", task_id=ids[0])


FINISH = e.call_tool("mark_all_complete", summary="all done")


def crew(*replies, **options):
    members = [saying("a", "FACT"), saying("b"), broken]
    return e.Team("crew", model=e.ScriptedModel(*replies), members=members, mode="tasks", **options)


async def test_dependants_get_results_and_the_summary_ends_the_run(replayed):
    note = e.call_tool("add_task_note", task_id="t3", note="Be brief")
    result = await replayed(
        crew(
            [create("a"), create("a"), create("b", "t1", "t2"), note],
            execute("t1", "t2"),
            execute("t3"),
            FINISH,
        )
    )
    (task,) = (node.input for node in result.tree.walk() if node.name == "b")
    assert result.output == "all done" and "Be brief" in task and task.endswith("t1: FACT\n\nt2: FACT")


async def test_mistakes_go_back_to_the_leader(run):
    done = [e.call_tool("update_task_status", task_id=id, status="completed") for id in ("t1", "t2")]
    mistakes = [create("z"), create("a", "t3"), execute("t2"), execute("t9"), FINISH]
    results = (await run(crew([create("a"), create("b", "t1")], mistakes, done, relay))).output.split(" | ")
    facts = [
        "no assignee 'z'",
        "no task 't3'",
        "t2 is blocked. It needs t1",
        "no task 't9'",
        "still open: t1 and t2",
    ]
    for result, fact in zip(results[2:7], facts, strict=True):
        assert result.startswith("Error") and fact in result


async def test_a_failed_task_fails_its_dependants_and_the_list_is_in_the_state(inline):
    team = crew(
        [create("broken"), create("a", "t1"), create("a", "t2"), create("a")], execute("t1", "t4"), FINISH
    )
    async with inline(team) as rt:
        for _ in range(2):  # each message has a new list
            tasks = await heard(rt, "go", "task", session_id="s")
            statuses = [task["status"] for task in (await rt.state("s"))["tasks:crew"]]
            assert statuses == ["failed", "failed", "failed", "completed"]
    assert [task["status"] for task in tasks if task["id"] == "t4"] == ["pending", "in_progress", "completed"]


async def test_a_leader_that_stops_early_is_sent_back_a_bounded_number_of_times(run):
    def first(reminded):
        return lambda prompt: reminded if "still open" in prompt.user else create("a")

    assert (await run(crew(first(execute("t1")), "stopping"))).output == "stopping"
    result = await run(crew(first("no"), "stopping", max_iterations=3))
    assert (result.status, result.usage.model_calls) == ("limit_reached", 4) and "max_iterations" in str(
        result.error
    )


async def test_one_team_keeps_parallel_messages_apart(run):
    team = crew(create("a"), execute("t1"), e.call_tool("list_tasks"), lambda prompt: prompt.results[-1])

    @e.actor(members=[team])
    async def root(ctx, message):
        return await ctx.gather(ctx.ask(team, "one"), ctx.ask(team, "two"))

    assert (await run(root)).output == ["t1 [completed] Do (a)"] * 2


ids = st.sampled_from(["t1", "t2", "t3", "t4"])
changes = st.one_of(
    st.tuples(st.just(board.add), st.just(""), st.just(""), st.just("a"), st.lists(ids, max_size=2)),
    st.tuples(st.just(board.start), ids),
    st.tuples(st.just(board.move), ids, st.sampled_from(["pending", "completed", "failed"])),
)


@given(st.lists(changes, max_size=25))
def test_a_task_can_start_exactly_when_all_that_it_needs_is_completed(changes):
    tasks = []
    for change, *arguments in changes:
        with suppress(e.BadValue):
            tasks = change(tasks, *arguments)
        for task in (task for task in tasks if not task["started"]):
            needed = [board.find(tasks, id)["status"] for id in task["depends_on"]]
            assert (task["status"] == "pending") == all(status == "completed" for status in needed)
            assert (task["status"] == "failed") == ("failed" in needed)


async def test_a_task_never_gets_an_earlier_messages_result(run):
    await run(crew(create("a"), execute("t1"), FINISH), session_id="s")
    skip = e.call_tool("update_task_status", task_id="t1", status="completed")
    result = await run(crew([create("a"), create("b", "t1")], skip, execute("t2"), relay), session_id="s")
    assert "t2" in result.output and "FACT" not in result.output
