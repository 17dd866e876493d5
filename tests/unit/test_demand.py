"""The autoscaler's decisions, without Ray."""

import math
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripts import saying

import elenco as e
from elenco.actors.api.actor import Hosting
from elenco.cluster.runtime.metrics.readings import Reading
from elenco.cluster.runtime.placement import elastic
from elenco.cluster.runtime.placement.demand import Demand, Scaler
from elenco.cluster.runtime.placement.packing import Packing
from elenco.cluster.runtime.placement.planner import Planner
from elenco.cluster.runtime.placement.plans import HostPlan, Node

POLICY = e.Autoscale(min_cpus=2, max_cpus=40, up_after=15, down_after=100)


def follow(loads, *, speed=1.0, delay=0):
    """The count after each sample. A host carries `speed` at most, and comes `delay` samples late."""
    scaler, counts = Scaler(POLICY, 2, 40, 2), [2] * (delay + 1)
    for number, load in enumerate(loads):
        present = min(counts[-1 - delay :])
        carried = min(load, present * speed)
        scaler.observe(5.0 * number, present, carried / POLICY.host_load, load > carried)
        counts.append(scaler.count)
    return counts[delay + 1 :]


def turns(counts):
    rising = [b > a for a, b in pairwise(counts) if a != b]
    return sum(a != b for a, b in pairwise(rising))


@given(
    st.floats(0, 60),
    st.floats(0.45, 1),
    st.integers(0, 12),
    st.lists(st.floats(0.9, 1.1), min_size=1, max_size=30),
)
def test_under_a_steady_noisy_load_the_count_stabilises_within_bounds_and_carries_it(
    load, speed, delay, noise
):
    counts = follow([load * noise[n % len(noise)] for n in range(600)], speed=speed, delay=delay)
    assert all(2 <= count <= 40 for count in counts)
    assert turns(counts) <= 1 and len(set(counts[-100:])) == 1
    assert counts[-1] == 40 or counts[-1] * speed >= load * min(noise)


def test_a_spike_adds_nothing_a_lull_takes_nothing_away_and_the_end_of_the_load_does():
    assert set(follow([0.1] * 10 + [30] * 3 + [0.1] * 10)) == {2}
    counts = follow([6] * 60 + [0] * 19 + [6] * 5 + [0] * 25)
    assert (set(counts[59:100]), counts[-1]) == ({10}, 2)


def test_a_wait_at_idle_hosts_adds_none():
    scaler = Scaler(POLICY, 2, 40, 2)
    for second in range(100):
        scaler.observe(second, 2, 0.3, True)
    assert scaler.count == 2


def test_readings_become_cpus_for_the_pool_and_replicas_for_an_actor_whose_mailbox_waits():
    hosts = [HostPlan(f"p{n}", ["team"], "n", packed=True) for n in (1, 2)] + [
        HostPlan("own", ["team/db"], "n")
    ]
    demand = Demand(POLICY, {"team/db": Hosting(concurrency=4, max_replicas=3)}, ["team"], hosts, 2)

    def reading(host, pid, cpu, working=0, depth=0):
        gauges = {"mailbox_working": {("team/db",): working}, "mailbox_depth": {("team/db",): depth}}
        return Reading(host, pid, {"cpu_seconds": {(): cpu}, **gauges}, {})

    for second in range(0, 30, 5):
        restarting = reading("p2", second, 0)  # a new process each time, whose counts say nothing
        demand.observe(
            second, hosts, [reading("p1", 1, 0.8 * second), restarting, reading("own", 3, 0, 4, 50)]
        )
    assert (demand.cpus, demand.replicas) == (math.ceil(2 * 0.8 / 0.6), {"team/db": 2})


HOSTINGS = {
    "team": Hosting(),
    "team/far": Hosting(labels={"zone": "b"}),
    "team/few": Hosting(concurrency=2, replicas=2),
    "team/db": Hosting(concurrency=2, max_replicas=4),
    "team/big": Hosting(resources={"GPU": 1}, max_replicas=4),
}


@given(
    st.lists(
        st.tuples(st.sets(st.integers(0, 5)), st.integers(1, 9), st.integers(1, 4), st.integers(1, 4)),
        min_size=1,
        max_size=6,
    )
)
def test_however_demand_and_nodes_change_hosts_meet_it_and_then_stay_put(history):
    packing, running = Packing(HOSTINGS, elastic=True), []
    for alive, cpus, dbs, bigs in history:

        def look(alive=alive):
            taken = Counter(host.node for host in running if host.resources)  # noqa: B023
            return [
                Node(f"n{n}", {"GPU": (n > 3) - taken[f"n{n}"]}, {"zone": "ab"[n % 2]}, n % 3 + (n > 0))
                for n in alive
            ]

        running = [host for host in running if int(host.node[1:]) in alive]
        for _ in range(2):  # what a drained host held is free only afterwards
            started, drained = elastic.changes(
                packing, running, look(), cpus, {"team/db": dbs, "team/big": bigs}
            )
            running = [host for host in running if host not in drained] + started
        assert elastic.changes(packing, running, look(), cpus, {"team/db": dbs, "team/big": bigs}) == ([], [])

        workers = {node.id: node for node in look() if node.cores}
        pool = {host.node for host in running if host.packed}
        held = Counter(path for host in running for path in host.mailboxes)
        cores = sum(workers[node].cores for node in pool)
        assert {host.node for host in running} <= workers.keys()
        assert min(cpus, sum(node.cores for node in workers.values())) <= cores
        assert len(pool) <= 2 or cores - max(workers[node].cores for node in pool) < cpus
        assert (held["team/db"], held["team/few"]) == ((dbs, 2) if workers else (0, 0))
        assert held["team/big"] == min(bigs, sum(n > 3 for n in alive))
        assert bool(held["team/far"]) == any(n % 2 for n in alive)
        assert {host.node for host in running if not host.resources} <= pool


def test_replicas_that_reserve_nothing_call_for_cores_and_spread_over_them():
    hosts = [HostPlan("p", ["team"], "a", packed=True)] + [
        HostPlan(f"o{n}", ["team/db"], "a") for n in (1, 2)
    ]
    hostings = {"team": Hosting(), "team/db": Hosting(max_replicas=2)}
    packing = Packing(hostings, elastic=True)
    demand = Demand(e.Autoscale(max_cpus=8), packing.dedicated_actors, ["team"], hosts, 1)
    for second in range(0, 30, 5):
        used = [
            Reading(host.name, 1, {"cpu_seconds": {(): 0.5 * second * (not host.packed)}}, {})
            for host in hosts
        ]
        demand.observe(second, hosts, used)
    assert demand.cpus == 2
    nodes = [Node(name, {}, {}, 1) for name in "ab"]
    started, drained = elastic.changes(packing, hosts, nodes, demand.cpus, demand.replicas)
    assert ([host.node for host in started if not host.packed], drained) == (["b"], hosts[2:])


class Rehearsed:
    """A planner whose hosts start and drain at once."""

    def __init__(self, root, policy, nodes):
        self.planner, self.hosts = Planner(e.Runtime(root, autoscale=policy)._spec), {}
        self.planner.first(lambda: nodes)

    def follow(self, nodes):
        for name in self.planner.lost(self.hosts, nodes):
            del self.hosts[name]
        started, drained = self.planner.changes(self.hosts, nodes, ())
        self.hosts = {plan.name: plan for plan in [*self.hosts.values(), *started] if plan not in drained}
        return len(started), len(drained)


def test_the_autoscaler_is_asked_only_while_something_is_lacking():
    root = e.Workflow("flow", steps=[saying("big", resources={"GPU": 1})])
    plain, fitted = Node("plain", {}, {}, 1), Node("fitted", {"GPU": 1}, {}, 1)
    rehearsed, asked = Rehearsed(root, e.Autoscale(min_cpus=2, max_cpus=4), []), []
    for nodes in ([], [plain], [plain, fitted], [fitted]):
        rehearsed.follow(nodes)
        asked.append(rehearsed.planner.request(rehearsed.hosts))
    assert asked == [(2, [({"GPU": 1}, {})]), (2, [({"GPU": 1}, {})]), (0, []), (2, [])]


@pytest.mark.parametrize(("there", "taken"), [(1, 1), (5, 5), (9, 6)])
def test_a_new_version_opens_on_the_cpus_that_are_there(there, taken):
    nodes = [Node(f"n{n}", {}, {}, 1) for n in range(there)]
    assert Rehearsed(saying("a"), e.Autoscale(max_cpus=6), nodes).follow(nodes) == (taken, 0)


def test_a_host_that_fails_to_start_takes_none_of_its_neighbours_with_it():
    nodes = [Node("only", {}, {}, 4)]
    rehearsed = Rehearsed(saying("a"), e.Autoscale(max_cpus=4), nodes)
    rehearsed.follow(nodes)
    rehearsed.planner.failed.add(min(rehearsed.hosts))
    assert (rehearsed.follow(nodes), len(rehearsed.hosts)) == ((0, 0), 3)


def test_hosts_leave_a_head_without_cpus_once_a_worker_has_joined():
    packing, head, worker = Packing({"a": Hosting()}), Node("head", {}, {}, 0), Node("worker", {}, {}, 1)
    stopgap = packing.plan([head])
    assert (packing.misplaced(stopgap, [head]), packing.misplaced(stopgap, [head, worker])) == ([], stopgap)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: e.Autoscale(min_cpus=4, max_cpus=2), "max_cpus=2 must be a whole number of at least 4"),
        (lambda: e.Autoscale(max_cpus=2, host_load=60), "host_load=60"),
        (lambda: saying("a", replicas=3, max_replicas=2), "max_replicas=2"),
        (
            lambda: e.Runtime(saying("a"), autoscale=e.Autoscale(max_cpus=2), placement="dedicated"),
            "packs its hosts",
        ),
    ],
)
def test_bounds_that_contradict_are_refused(make, words):
    with pytest.raises(e.DefinitionError, match=words):
        make()
