"""Every pattern inside every other. Each wrapper passes its message to `inner`, and the answer back."""

import itertools
import random

import pytest
from support.scripts import broadcasting, delegating_to, relay, saying

import elenco as e


def leader(call, answer=relay):
    return e.ScriptedModel(lambda prompt: call(prompt.user), answer)


def tasks(name, inner):
    model = e.ScriptedModel(
        lambda p: e.call_tool("create_task", title="Do", description=p.user, assignee=inner.name),
        e.call_tool("execute_task", task_id="t1"),
        lambda p: e.call_tool("mark_all_complete", summary=p.results[-1]),
    )
    return e.Team(name, model=model, members=[inner], mode="tasks")


def swarm(name, inner):
    door = e.Agent("door", model=e.ScriptedModel(e.call_tool("handoff", to_agent=inner.name)))
    return e.Swarm(name, members=[door, inner])


def delegating_graph(name, inner):
    start = e.Agent("start", model=leader(lambda task: e.call_tool(inner.name, task=task)))
    return e.Graph(name, edges=[(start, inner)], mode="delegate")


def routed(name, inner):
    def router(reply, ctx):
        return [inner] if reply.content == "draft" else None

    return e.Agent(name, model=e.ScriptedModel("draft", relay), members=[inner], router=router)


def custom(name, inner):
    async def receive(ctx, message):
        return await ctx.ask(inner, message)

    return e.actor(name=name, members=[inner])(receive)


def planning(inner):
    return leader(lambda task: e.call_tool("run_plan", steps=[e.PlanStep("1", inner.name, task)]))


PATTERNS = {
    "tool": lambda n, i: e.Agent(n, model=leader(lambda task: e.call_tool(i.name, task=task)), tools=[i]),
    "router": routed,
    "custom": custom,
    "swarm": swarm,
    "supervisor": lambda n, i: e.Supervisor(
        n, model=leader(lambda task: e.call_tool(f"transfer_to_{i.name}", task=task)), members=[i]
    ),
    "spawn": lambda n, i: e.Supervisor(
        n, model=leader(lambda task: e.call_tool("spawn_worker", worker=i.name, task=task)), spawn=[i]
    ),
    "coordinate": lambda n, i: e.Team(n, model=delegating_to(i.name), members=[i]),
    "route": lambda n, i: e.Team(n, model=delegating_to(i.name), members=[i], mode="route"),
    "broadcast": lambda n, i: e.Team(n, model=broadcasting(), members=[i], mode="broadcast"),
    "tasks": tasks,
    "planner": lambda n, i: e.Planner(n, model=planning(i), members=[i]),
    "graph": lambda n, i: e.Graph(n, edges=[(saying("start"), i)]),
    "delegate": delegating_graph,
    "workflow": lambda n, i: e.Workflow(n, steps=[e.Loop([e.Parallel(i)], max_iterations=1)]),
}
PAIRS = list(itertools.product(PATTERNS, repeat=2))


def nested(outer, inner, tally):
    @e.tool(approval=True)
    async def pay(ctx: e.Context) -> str:
        tally.add(ctx.run_id)
        return f"receipt-{await ctx.state.incr('paid')}"

    leaf = e.Agent("leaf", model=e.ScriptedModel(e.call_tool("pay"), relay), tools=[pay])
    return PATTERNS[outer]("outer", PATTERNS[inner]("inner", leaf))


async def check(rt, tally):
    """Approval, state, usage, events, budgets and cancellation all reach the leaf and come back."""
    run = await rt.start("go", stream=True)
    (pause,) = (await run.result()).pauses
    assert pause.name == "pay" and not tally.entries
    await run.answer(pause.id)
    result = await run.result()
    assert "receipt-1" in str(result.output) and tally.entries == [run.id]
    events = [event async for event in run.events()]
    assert "".join(event.text for event in events if event.path == pause.path) == "receipt-1"
    assert result.usage.model_calls == sum(event.type == "model_finished" for event in events)

    assert (await rt.run("go", limits=e.Limits(depth=2))).status == "limit_reached"
    await (cancelled := await rt.attach((await rt.run("go")).run_id)).cancel()
    assert {node.status for node in (await cancelled.result()).tree.walk()} <= {"completed", "cancelled"}
    assert tally.entries == [run.id]


@pytest.mark.parametrize(("outer", "inner"), PAIRS)
async def test_every_pattern_nests_in_every_other(inline, tally, outer, inner):
    async with inline(root := nested(outer, inner, tally)) as rt:
        await check(rt, tally)
    assert "leaf" in root.to_tree() and "leaf" in root.to_mermaid()


def sample():
    """Pairs that hold every pattern once."""
    names = random.Random(3).sample(sorted(PATTERNS), len(PATTERNS))
    return list(zip(names[::2], names[1::2], strict=True))


@pytest.mark.parametrize(("outer", "inner"), sample())
async def test_a_sample_of_the_pairs_on_ray(on_ray, tally, outer, inner):
    async with on_ray(nested(outer, inner, tally)) as rt:
        await check(rt, tally)


async def test_all_the_patterns_inside_one_another_on_packed_hosts(on_ray, tally):
    first, second, *others = PATTERNS
    root = nested(first, second, tally)
    for name in others:
        root = PATTERNS[name](f"a_{name}", root)
    async with on_ray(root, placement="packed") as rt:
        await check(rt, tally)


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_every_pattern_gives_the_same_result_when_replayed_at_every_step(replayed, pattern):
    assert "leaf(" in str((await replayed(PATTERNS[pattern]("outer", saying("leaf")))).output)
