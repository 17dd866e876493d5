import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripts import broken, calling, relay, saying

import elenco as e

a, b, c, d = map(saying, "abcd")


async def test_roots_joins_ends_and_nested_graphs(replayed):
    inner = e.Graph("inner", edges=[(c, d)])
    result = await replayed(e.Graph("g", edges=[(a, inner), (b, inner), (a, c)], roots=[a, "b", d]))
    assert result.output == {"inner": 'd(c({"a":"a(go)","b":"b(go)"}))', "c": "c(a(go))", "d": "d(go)"}


@settings(max_examples=20)
@given(
    st.sets(
        st.tuples(st.integers(0, 5), st.integers(0, 5)).filter(lambda edge: edge[0] < edge[1]), min_size=1
    )
)
async def test_every_node_runs_once_on_its_predecessors_outputs(tmp_path_factory, edges):
    got = []

    async def note(ctx, message):
        got.append((ctx.path[-1], set(message.values()) if isinstance(message, dict) else {message}))
        return ctx.path[-1]

    nodes = [e.actor(name=str(number))(note) for number in range(6)]
    graph = e.Graph("g", edges=[(nodes[source], nodes[target]) for source, target in edges])
    async with e.Runtime(
        graph, store=f"sqlite:///{tmp_path_factory.mktemp('graph')}/runs.db", engine="inline"
    ) as rt:
        await rt.run("go")
    used = sorted({node for edge in edges for node in edge})
    assert sorted(got) == [(str(n), {str(s) for s, t in edges if t == n} or {"go"}) for n in used]


async def test_a_node_waits_only_for_its_own_predecessors(run):
    reached = asyncio.Event()

    @e.actor
    async def slow(ctx, message):
        await reached.wait()

    @e.actor
    async def after(ctx, message):
        reached.set()

    assert (await run(e.Graph("g", edges=[(a, slow), (a, b), (b, after)]))).status == "completed"


async def test_a_failed_node_fails_the_graph_and_what_follows_does_not_run(run):
    result = await run(e.Graph("g", edges=[(broken, a)]))
    assert (str(result.error), result.usage.model_calls) == ("g/broken: RuntimeError: out of order", 0)


def passing(name, target):
    def script(prompt):
        return e.call_tool(target, task=prompt.user[1:]) if prompt.user else f"{name} ends"

    return e.Agent(name, model=e.ScriptedModel(script, relay))


async def test_delegation_goes_round_a_cycle_until_the_depth_limit(replayed, run):
    ping, pong = passing("ping", "pong"), passing("pong", "ping")
    graph = e.Graph("g", edges=[(ping, pong), (pong, ping)], mode="delegate")
    assert (await replayed(graph, "xxx")).output == "pong ends" and not ping.tools
    assert (await run(graph, "x" * 9, limits=e.Limits(depth=5))).status == "limit_reached"


async def test_an_edge_may_be_called_many_times_or_never(run):
    root = e.Agent("root", model=calling(e.call_tool("a", task="1"), e.call_tool("a", task="2")))
    assert (
        await run(e.Graph("g", edges=[(root, a), (root, broken)], mode="delegate"))
    ).output == "a(1) | a(2)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": []}, "no nodes"),
        ({"edges": [a, b]}, "is not an edge"),
        ({"edges": [(a, "b")]}, "is not an actor"),
        ({"edges": [(a, saying("a"))]}, "2 members are named 'a'"),
        ({"edges": [(a, b), (b, a)]}, "cycle, a -> b -> a"),
        ({"edges": [(a, b)], "roots": ["z"]}, "root 'z' is not one of a and b"),
        ({"edges": [(a, b)], "roots": [b]}, "has an edge in"),
        ({"edges": [(a, c), (b, c)], "roots": [a]}, "no root leads to b"),
        ({"edges": [(saying("t", tools=[saying("a")]), a)], "mode": "delegate"}, "a member and an edge"),
        ({"edges": [(broken, a)], "mode": "delegate"}, "no model to delegate with"),
    ],
)
def test_a_bad_graph_is_refused_at_construction(options, message):
    with pytest.raises(e.DefinitionError, match=f"^g: .*{message}"):
        e.Graph("g", **options)
