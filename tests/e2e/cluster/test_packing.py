"""Many mailboxes to a host: as planned, and on Ray while nodes come and go."""

import asyncio
import logging
import os
import signal
import time
from collections import Counter

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gates import until
from support.scripts import broadcasting, calling, saying

import elenco as e
from elenco.actors.api.directory import Directory
from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.runtime.placement.packing import Packing, is_crowded
from elenco.cluster.runtime.placement.plans import Node


def node(number, cores=1, zone="a", **resources):
    return Node(f"n{number}", {"CPU": cores, **resources}, {"zone": zone}, cores)


def actors(*members):
    team = e.Team("team", model=broadcasting(), members=members, mode="broadcast")
    return {path: actor.hosting for path, actor in Directory(team).actors.items()}


zones = st.sampled_from("ab")
options = st.fixed_dictionaries(
    {"replicas": st.integers(1, 4)},
    optional={"concurrency": st.integers(1, 3), "labels": zones.map(lambda zone: {"zone": zone})},
)
clusters = st.lists(st.sets(st.integers(0, 4), max_size=4), min_size=1, max_size=5)


@given(
    st.lists(options, min_size=1, max_size=5), st.lists(st.integers(1, 3), min_size=5, max_size=5), clusters
)
def test_however_nodes_come_and_go_each_actor_has_the_mailboxes_that_it_should(members, cores, history):
    topology = actors(*(saying(f"m{n}", **each) for n, each in enumerate(members)))
    packing, running, number = Packing(topology), [], 0
    slots = {}
    for alive in history:
        # A node that comes back is a new one.
        slots = {s: slots.get(s) or node(number := number + 1, cores[s], "ab"[s % 2]) for s in alive}
        nodes = {each.id: each for each in slots.values()}
        running = [host for host in running if host.node in nodes]
        running += packing.missing(running, list(nodes.values()))

        assert packing.missing(running, list(nodes.values())) == []
        assert len({host.name for host in running}) == len(running)
        assert all(sum(host.node == id for host in running) >= each.cores for id, each in nodes.items())
        for path, hosting in topology.items():
            suiting = {id for id, each in nodes.items() if hosting.labels.items() <= each.labels.items()}
            holders = [host for host in running if path in host.mailboxes]
            assert {host.node for host in holders} <= suiting
            if hosting.concurrency > 3:
                assert holders == [host for host in running if host.node in suiting]
            else:
                held = sum(host.mailboxes.count(path) for host in holders)
                assert held == (hosting.replicas if suiting else 0)


def test_there_is_a_host_for_each_core_and_limited_actors_are_dealt_out_evenly():
    members = [saying(f"m{n}", concurrency=1) for n in range(12)]
    hosts = Packing(actors(*members)).plan([Node("head", {}, {}, 0), node(1, 4), node(2, 2)])
    assert Counter(host.node for host in hosts) == {"n1": 4, "n2": 2}
    assert {len(host.mailboxes) for host in hosts} == {len(["team", SPAWNED]) + 2}


def test_an_actor_that_reserves_resources_keeps_its_own_host():
    hosts = Packing(actors(saying("big", resources={"GPU": 1}))).plan([node(0), node(1, GPU=1)])
    [own] = [host for host in hosts if "team/big" in host.mailboxes]
    assert (own.mailboxes, own.node, own.resources, own.packed) == (["team/big"], "n1", {"GPU": 1}, False)


def test_labels_that_no_node_has_are_refused():
    with pytest.raises(e.ClusterError, match=r"^team/far: no node has labels=\{'zone': 'mars'\}"):
        Packing(actors(saying("near"), saying("far", labels={"zone": "mars"}))).plan([node(0)])


@pytest.mark.parametrize(("replicas", "packed"), [(15, False), (16, True)])
def test_auto_packs_past_eight_replicas_for_each_cpu(replicas, packed):
    assert is_crowded(actors(saying("m", replicas=replicas)), [node(0), node(1)]) is packed


def test_an_unknown_placement_is_refused():
    with pytest.raises(e.DefinitionError, match="placement='tight'"):
        e.Runtime(saying("a"), placement="tight")


def holding(name, tally, gate, **options):
    async def hold(ctx: e.Context) -> int:
        tally.add(f"{name} {os.getpid()} {ctx.idempotency_key}")
        await gate.wait()
        return await ctx.state.incr(name)

    return e.Agent(name, model=calling(e.call_tool("hold")), tools=[hold], **options)


def pids(tally, name):
    return Counter(int(line.split()[1]) for line in tally.entries if line.startswith(f"{name} "))


async def test_a_crowd_is_packed_and_keeps_its_limits_its_metrics_and_its_runs(on_ray, tally, gate, caplog):
    crowd = [saying(f"m{n}") for n in range(30)]
    members = [holding("hot", tally, gate), holding("lone", tally, gate, concurrency=1), *crowd]
    caplog.set_level(logging.INFO, "elenco")
    async with on_ray(e.Team("team", model=broadcasting(), members=members, mode="broadcast")) as rt:
        placed = [actor for actor in await rt.actors() if actor.kind == "actor"]
        results = asyncio.gather(*(rt.run("go") for _ in range(30)))
        await tally.reaches(31)
        assert set(pids(tally, "hot")) == {actor.pid for actor in placed}
        [(victim, at_once)] = pids(tally, "lone").items()
        os.kill(victim, signal.SIGKILL)
        gate.open()
        outputs = {result.output for result in await results}
        page = await rt.metrics()

    assert "placement is packed, for 33 actors on 3 CPUs" in caplog.text
    assert len({actor.pid for actor in placed}) == len({actor.node_id for actor in placed}) == 3
    assert at_once == 1 == sum(actor.path == "team/lone" for actor in placed)
    assert outputs == {"\n\n".join(["hot: 1", "lone: 1", *(f"m{n}: m{n}(go)" for n in range(30))])}
    assert all(f'elenco_model_seconds_count{{actor="team/m{n}"' in page for n in range(30))


async def test_replicas_that_share_a_host_keep_their_whole_concurrency(on_ray, tally, gate):
    async with on_ray(holding("few", tally, gate, concurrency=2, replicas=6), placement="packed") as rt:
        results = asyncio.gather(*(rt.run("go") for _ in range(30)))
        await tally.reaches(12)
        assert list(pids(tally, "few").values()) == [4, 4, 4]
        gate.open()
        assert {result.status for result in await results} == {"completed"}


async def test_a_parent_outlives_a_child_that_keeps_killing_the_host_that_they_share(on_ray):
    @e.actor(labels={"zone": "z1"})
    async def deadly(ctx, message):
        await ctx.step("kill", lambda: os.kill(os.getpid(), signal.SIGKILL))

    @e.actor(labels={"zone": "z1"}, members=[deadly])
    async def parent(ctx, message):
        try:
            return await ctx.ask(deadly, message)
        except e.HostLost as error:
            return error.place

    async with on_ray(parent, placement="packed", max_restarts=0) as rt:
        assert (await rt.run("go")).output == "parent/deadly"


class Fussy(e.Actor):
    """It cannot load on a node with the label `broken`."""

    def warm_up(self):
        import ray

        if "broken" in ray.get_runtime_context().get_node_labels():
            raise ImportError("this node lacks a package")

    async def receive(self, ctx, message):
        return message


async def test_a_mailbox_moves_on_from_a_host_that_cannot_start(on_ray, cluster, caplog):
    def join(**labels):
        guests.append(
            cluster.add_node(num_cpus=1, object_store_memory=100 * 2**20, labels={"zone": "guest", **labels})
        )

    guests = []
    join()
    try:
        async with on_ray(Fussy("fussy", concurrency=1, labels={"zone": "guest"}), placement="packed") as rt:
            await asyncio.to_thread(cluster.remove_node, guests.pop())
            join(broken="yes")
            await until(lambda: "this node lacks a package" in caplog.text)
            join()
            assert (await rt.run("go")).output == "go"
    finally:
        for guest in guests:
            cluster.remove_node(guest)


async def test_a_host_that_loads_during_a_drain_starts_no_step(on_ray, cluster, tally, gate):
    class Slow(e.Actor):
        def warm_up(self):
            if tally.entries:
                tally.add("loading")
                asyncio.run(gate.wait())

        async def receive(self, ctx, message):
            tally.add("received")
            await ctx.step("act", tally.add, "acted")

    options = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "labels": {"zone": "guest"}}
    guest = cluster.add_node(**options)
    try:
        async with on_ray(Slow("slow", labels={"zone": "guest"}), placement="packed", drain_timeout=1) as rt:
            tally.add("opened")
            await asyncio.to_thread(cluster.remove_node, guest)
            guest = cluster.add_node(**options)
            await tally.reaches(2)
            await rt.start("go")
            await rt.drain()
            gate.open()
            await tally.reaches(3)
            await asyncio.sleep(0.5)  # a step that is held leaves nothing to wait for
    finally:
        cluster.remove_node(guest)
    assert tally.entries == ["opened", "loading", "received"]


async def test_hosts_follow_a_node_that_joins_and_leaves(on_ray, cluster, tally, gate):
    async def hosts(count):
        async with asyncio.timeout(90):
            while len(found := [each for each in await rt.actors() if each.kind == "actor"]) != count:
                await asyncio.sleep(0.1)
        return found

    async with on_ray(holding("hot", tally, gate), placement="packed", host_timeout=600) as rt:
        await hosts(3)
        guest = cluster.add_node(num_cpus=1, object_store_memory=100 * 2**20)
        try:
            [newcomer] = [each.pid for each in await hosts(4) if each.node_id == guest.node_id]
            results = asyncio.gather(*(rt.run("go") for _ in range(8)))
            await tally.reaches(8)
        finally:
            await asyncio.to_thread(cluster.remove_node, guest)
        await tally.reaches(10)
        gate.open()
        assert [result.output for result in await results] == ["1"] * 8
        assert guest.node_id not in {each.node_id for each in await hosts(3)}
    assert pids(tally, "hot")[newcomer] == 2
    assert len({line.split()[2] for line in tally.entries}) == 8


async def test_work_leaves_a_killed_node_without_word_from_ray(on_ray, cluster, tally, gate, monkeypatch):
    from elenco.cluster.runtime.engines.ray import nodes

    doomed = cluster.add_node(num_cpus=1, object_store_memory=100 * 2**20)
    try:
        async with on_ray(holding("hot", tally, gate), placement="packed", host_timeout=600) as rt:
            [victim] = {each.pid for each in await rt.actors() if each.node_id == doomed.node_id}
            # The controller never learns of the death, so only the closed link can move the work.
            monkeypatch.setattr(nodes, "alive", lambda before=nodes.alive(): before)  # noqa: B008
            results = asyncio.gather(*(rt.run("go") for _ in range(8)))
            await tally.reaches(8)
            psutil.Process(victim).parent().kill()  # The raylet goes first, or it would restart the host.
            os.kill(victim, signal.SIGKILL)
            await tally.reaches(10)
            gate.open()
            assert [result.output for result in await results] == ["1"] * 8
            await asyncio.to_thread(cluster.remove_node, doomed)
    finally:
        if doomed in cluster.worker_nodes:
            cluster.remove_node(doomed)
    assert pids(tally, "hot")[victim] == 2 and len(tally.entries) == 10


@pytest.mark.parametrize("placement", ["packed", "dedicated"])
async def test_a_node_that_drains_hands_its_messages_over_and_repeats_nothing(
    on_ray, cluster, tally, gate, placement
):
    import ray

    @e.actor(labels={"zone": "guest"}, spawns=False)
    async def errand(ctx, message):
        async def first():
            tally.add("first")
            await gate.wait()

        await ctx.step("first", first)
        while await ctx.step("where", lambda: ray.get_runtime_context().get_node_id()) == message:
            await ctx.step("rest", asyncio.sleep, 0.05)
        return "moved"

    options = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "labels": {"zone": "guest"}}
    guests = [cluster.add_node(**options)]
    try:
        async with on_ray(errand, placement=placement, max_restarts=0) as rt:
            run = await rt.start(guests[0].node_id)
            await tally.reaches(1)
            guests.append(cluster.add_node(**options))
            preemption, deadline = 2, int(1000 * (time.time() + 10))
            ray._raylet.GcsClient(cluster.address).drain_node(guests[0].node_id, preemption, "test", deadline)
            gate.open()
            result = await run.result()
    finally:
        for guest in guests:
            cluster.remove_node(guest)
    assert (result.output, len(result.tree.recoveries), tally.entries) == ("moved", 1, ["first"])
