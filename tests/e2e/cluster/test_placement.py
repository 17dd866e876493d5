"""Where hosts go: as planned, and as seen from inside their tools."""

import asyncio
import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripts import broadcasting, calling, saying

import elenco as e
from elenco.actors.api.directory import Directory
from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.runtime.placement.dedicated import plan
from elenco.cluster.runtime.placement.plans import Node


def node(number, **resources):
    return Node(f"n{number}", {"CPU": 1, **resources}, {"zone": f"z{number}"}, 1)


def planned(members, nodes):
    team = e.Team("team", model=broadcasting(), members=members)
    hostings = {path: actor.hosting for path, actor in Directory(team).actors.items()}
    return {host.name: host for host in plan(hostings, nodes)}


@given(st.lists(st.integers(1, 7), min_size=1, max_size=7), st.integers(1, 5))
def test_replicas_and_siblings_are_spread_evenly(replicas, size):
    nodes = [node(n) for n in range(size)]
    hosts = planned([saying(f"m{n}", replicas=count) for n, count in enumerate(replicas)], nodes).values()
    assert len(hosts) == 1 + sum(replicas)
    for prefix in ("team/", *(f"team/m{n}" for n in range(len(replicas)))):
        on = Counter(host.node for host in hosts if host.name.startswith(prefix))
        counts = [on[each.id] for each in nodes]
        assert max(counts) - min(counts) <= 1


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(1, 10))
def test_resources_are_never_overdrawn_and_are_refused_only_when_short(supply, replicas):
    nodes = [node(n, GPU=amount) for n, amount in enumerate(supply)]
    members = [saying("big", replicas=replicas, resources={"GPU": 1})]
    if replicas > sum(supply):
        with pytest.raises(e.ClusterError, match=r"^team/big: no node has resources=\{'GPU': 1\}"):
            planned(members, nodes)
    else:
        taken = Counter(host.node for host in planned(members, nodes).values() if host.resources)
        assert all(taken[each.id] <= each.resources["GPU"] for each in nodes)


@pytest.mark.parametrize("zone", [0, 1])
def test_an_actor_with_a_choice_leaves_room_for_one_without(zone):
    easy = saying("easy", resources={"CPU": 1})
    picky = saying("picky", resources={"CPU": 1}, labels={"zone": f"z{zone}"})
    hosts = planned([easy, picky], [node(0), node(1)])
    assert (hosts["team/picky"].node, hosts["team/easy"].node) == (f"n{zone}", f"n{1 - zone}")
    assert [name for name, host in hosts.items() if SPAWNED in host.mailboxes] == ["team"]


def test_a_head_without_cpus_runs_no_agents():
    hosts = planned([saying("a"), saying("b")], [Node("head", {}, {}, 0), node(1)])
    assert {host.node for host in hosts.values()} == {"n1"}


def locating(name, tally, gate=None, **options):
    async def locate() -> str:
        import ray

        context = ray.get_runtime_context()
        rare = context.get_assigned_resources().get("rare", 0)
        tally.add(f"{name} {context.get_node_labels()['zone']} {rare:g} {os.getpid()}")
        if gate:
            await gate.wait()
        return context.get_node_id()

    return e.Agent(name, model=calling(e.call_tool("locate")), tools=[locate], **options)


async def test_a_broadcast_runs_on_three_nodes_at_once(on_ray, tally, gate):
    members = [locating(name, tally, gate) for name in "abc"]
    async with on_ray(e.Team("team", model=broadcasting(), members=members, mode="broadcast")) as rt:
        run = await rt.start("go")
        await tally.reaches(3)
        gate.open()
        output = (await run.result()).output
        actors = {actor.path: actor for actor in await rt.actors()}
    assert sorted(entry.split()[1] for entry in tally.entries) == ["z0", "z1", "z2"]
    assert output.split("\n\n") == [f"{name}: {actors[f'team/{name}'].node_id}" for name in "abc"]
    assert len({actor.pid for actor in actors.values()}) == 5


async def test_replicas_spread_and_share_the_load(on_ray, tally, gate):
    async with on_ray(locating("clerk", tally, gate, replicas=3)) as rt:
        results = asyncio.gather(*(rt.run("go") for _ in range(30)))
        await tally.reaches(30)
        gate.open()
        assert list(Counter(result.output for result in await results).values()) == [10, 10, 10]


async def test_resources_and_labels_are_honoured_and_given_back(on_ray, tally):
    holder = locating("holder", tally, resources={"rare": 1})
    members = [holder, locating("zoned", tally, labels={"zone": "z1"})]
    for root in (e.Team("team", model=broadcasting(), members=members, mode="broadcast"), holder):
        async with on_ray(root) as rt:
            assert (await rt.run("go")).status == "completed"
    places = sorted(entry.rpartition(" ")[0] for entry in tally.entries)
    assert places == ["holder z2 1", "holder z2 1", "zoned z1 0"]
