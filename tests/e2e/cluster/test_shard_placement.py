"""Where shards go: as planned, and on Ray while state nodes come and go."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import elenco as e
from elenco.actors.protocol.shards import shard_of
from elenco.cluster.runtime.engines.ray.internals import HEAD_RESOURCE
from elenco.cluster.runtime.engines.ray.shard_placement import STATE_NODE_LABELS, first_nodes, moves
from elenco.cluster.runtime.placement.plans import Node

on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
CLUSTER = [Node("head", {HEAD_RESOURCE: 1}, {}, 0), Node("w1", {}, {}, 2), Node("w2", {}, {}, 2)]
STATE_NODES = [Node(name, {}, STATE_NODE_LABELS, 0) for name in ("s1", "s2")]


@pytest.mark.parametrize(
    ("nodes", "elastic", "expected"),
    [
        (CLUSTER, False, ["w2", "w1", "w2"]),
        (CLUSTER, True, ["head"] * 3),
        (CLUSTER + STATE_NODES, False, ["s1", "s2", "s1"]),
        (CLUSTER + STATE_NODES, True, ["s1", "s2", "s1"]),
    ],
)
def test_shards_open_on_state_nodes_or_else_where_no_autoscaler_removes_them(nodes, elastic, expected):
    assert list(first_nodes(["a", "b", "c"], nodes, "w2", elastic=elastic).values()) == expected


@given(
    st.lists(st.sampled_from("abcdef"), min_size=1, max_size=30),
    st.lists(st.sampled_from("abcdef"), min_size=1, unique=True),
)
def test_moves_even_the_shards_out_and_none_is_needless(before, nodes):
    where = {f"shard{number}": node for number, node in enumerate(before)}
    made = moves(where, nodes)
    after = Counter((where | made).values())
    counts = [after[node] for node in nodes]
    assert sum(counts) == len(where) and max(counts) - min(counts) <= 1
    assert {where[shard] for shard in made}.isdisjoint(made.values())
    assert not moves(where | made, nodes)


@on_postgres
async def test_no_shard_starts_before_the_expected_state_nodes_have_joined(on_ray, monkeypatch):
    monkeypatch.setenv("ELENCO_STATE_NODES", "2")
    monkeypatch.setattr("elenco.cluster.runtime.engines.ray.controller.FIRST_NODE_SECONDS", 0)
    with pytest.raises(e.ClusterError, match=r"2 of the state nodes .* did not join"):
        async with on_ray(e.Agent("a", model=e.ScriptedModel("hi"))):
            pytest.fail("the runtime opened")


@on_postgres
async def test_shards_spread_and_follow_state_nodes_while_runs_go_on(on_ray, cluster, tally, gate):
    @e.actor(spawns=False)
    async def counter(ctx, message):
        async def work():
            tally.add(ctx.idempotency_key)
            await gate.wait()

        await ctx.step("work", work)
        return await ctx.state.incr("n")

    async def shard_nodes():
        return sorted(each.node_id for each in await rt.actors() if each.kind == "state")

    async def shards_reach(*nodes):
        async with asyncio.timeout(120):
            while await shard_nodes() != sorted(node.node_id for node in nodes):
                await asyncio.sleep(0.1)

    def join():
        guests.append(cluster.add_node(num_cpus=0, object_store_memory=100 * 2**20, labels=STATE_NODE_LABELS))

    guests, sessions = [], {shard_of(f"s{number}", 2): f"s{number}" for number in range(50)}.values()
    try:
        async with on_ray(counter, state_shards=2) as rt:
            assert len(set(await shard_nodes())) == 2
            results = asyncio.gather(*(rt.run("go", session_id=session) for session in sessions))
            await tally.reaches(2)
            join()
            await shards_reach(guests[0], guests[0])
            join()
            await shards_reach(*guests)
            await asyncio.to_thread(cluster.remove_node, guests.pop())
            await shards_reach(guests[0], guests[0])
            gate.open()
            assert [result.output for result in await results] == [1, 1]
    finally:
        for guest in guests:
            cluster.remove_node(guest)
    assert len(tally.entries) == 2
