"""SIGKILL in the middle of runs."""

import asyncio
import os
import signal
from collections import Counter

import pytest
from support.scripts import desk, relay

import elenco as e

SESSIONS = 5


async def kill(rt, path):
    """Kill an actor's process, and return once another has replaced it."""
    before = {actor.path: actor.pid for actor in await rt.actors()}
    os.kill(victim := before.pop(path), signal.SIGKILL)
    async with asyncio.timeout(90):
        while True:
            now = {actor.path: actor.pid for actor in await rt.actors()}
            assert before.items() <= now.items()
            if now.get(path, victim) != victim:
                return
            await asyncio.sleep(0.05)


async def committed(run, type, name):
    async for event in run.events():
        if (event.type, event.name) == (type, name):
            return
    pytest.fail(f"the run ended without {type} of {name}")


def counting_desk(tally, gates):
    """A member that calls `charge`, then `ship`, which waits. Every call is tallied under its task."""

    def counted(name, script):
        def reply(prompt):
            tally.add(f"{prompt.user} {name}")
            return script(prompt)

        return reply

    async def charge(ctx: e.Context, task: str) -> int:
        tally.add(f"{task} charge")
        return await ctx.state.incr("charges")

    async def ship(ctx: e.Context, task: str) -> str:
        await ctx.state.incr("parcels")
        tally.add(f"{task} ship {ctx.idempotency_key}")
        await gates[task.partition("-")[0]].wait()
        return "shipped"

    member = e.ScriptedModel(
        counted("member1", lambda prompt: e.call_tool("charge", task=prompt.user)),
        counted("member2", lambda prompt: e.call_tool("ship", task=prompt.user)),
        counted("member3", relay),
    )
    leader = e.ScriptedModel(
        counted("leader1", lambda p: e.call_tool("delegate_task_to_member", member_id="orders", task=p.user)),
        counted("leader2", relay),
    )
    return e.Team("desk", model=leader, members=[e.Agent("orders", model=member, tools=[charge, ship])])


async def test_runs_outlive_each_process_and_repeat_nothing_recorded(on_ray, tally, gate):
    victims = {"member": "desk/orders", "leader": "desk", "state": "(state)"}
    gates = {name: type(gate)(gate.path.with_name(name)) for name in victims}
    once = dict.fromkeys(["leader1", "member1", "charge", "member2", "member3", "leader2"], 1)

    async with on_ray(counting_desk(tally, gates)) as rt:
        for name, path in victims.items():
            tasks, earlier = [f"{name}-{n}" for n in range(SESSIONS)], len(tally.entries)
            runs = [await rt.start(task, session_id=task) for task in tasks]
            waiting = asyncio.gather(*(run.result() for run in runs))
            for run in runs:
                await committed(run, "tool_started", "ship")
            await tally.reaches(earlier + 5 * SESSIONS)
            await kill(rt, path)
            gates[name].open()

            for task, result in zip(tasks, await waiting, strict=True):
                assert (result.output, result.usage.model_calls) == ("1 | shipped", 5)
                assert await rt.state(task) == {"charges": 1, "parcels": 1}
                calls = Counter(line.split()[1] for line in tally.entries if line.startswith(task))
                assert calls == once | {"ship": 2 if name == "member" else 1}
        restarts = [line for line in (await rt.metrics()).splitlines() if line.startswith("elenco_restarts_")]

    keys = {tuple(line.split()[::2]) for line in tally.entries if " ship " in line}
    assert len(keys) == len({key for _, key in keys}) == 3 * SESSIONS
    assert restarts == ['elenco_restarts_total{host="(state)",restarted="(state)"} 1.0']


async def test_a_host_moves_when_its_node_dies(on_ray, cluster, tally, gate):
    @e.actor(replicas=4)
    async def root(ctx, message):
        async def work():
            tally.add(ctx.idempotency_key)
            await gate.wait()
            return message

        return await ctx.step("work", work)

    doomed = cluster.add_node(num_cpus=1, object_store_memory=100 * 2**20)
    try:
        async with on_ray(root) as rt:
            assert len({actor.node_id for actor in await rt.actors()}) == 4
            results = asyncio.gather(*(rt.run(n) for n in range(4)))
            await tally.reaches(4)
            await asyncio.to_thread(cluster.remove_node, doomed)
            await tally.reaches(5)
            gate.open()
            assert [result.output for result in await results] == [0, 1, 2, 3]
            async with asyncio.timeout(90):  # Its work moves before Ray knows that the node is dead.
                while len(nodes := [actor.node_id for actor in await rt.actors()]) < 5:
                    await asyncio.sleep(0.1)
    finally:
        if doomed in cluster.worker_nodes:
            cluster.remove_node(doomed)
    assert len(nodes) == 5 and doomed.node_id not in nodes
    assert (len(tally.entries), len(set(tally.entries))) == (5, 4)


async def test_a_tool_that_always_kills_its_host_ends_as_host_lost(on_ray, tally):
    def lookup(order_id: str) -> str:
        tally.add(order_id)
        if order_id == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        return "fine"

    route = e.ScriptedModel(lambda p: e.call_tool("delegate_task_to_member", member_id="orders", task=p.user))
    team = e.Team("desk", model=route, members=desk(lookup).members, mode="route")
    async with on_ray(team, max_restarts=2) as rt:
        lost = await rt.run("poison")
        assert (await rt.run("next")).output == "fine"
        assert 'elenco_restarts_total{host="(state)",restarted="desk/orders"} 3.0' in await rt.metrics()
    assert (lost.status, tally.entries) == ("failed", ["poison"] * 3 + ["next"])
    with pytest.raises(e.HostLost, match=r"^desk/orders: its host died 3 times"):
        _ = lost.output


async def test_a_restarted_host_that_cannot_load_tries_again_and_its_messages_show_as_stranded(
    on_ray, tally, tmp_path
):
    outage = tmp_path / "outage"

    class Needy(e.Actor):
        def warm_up(self):
            if outage.exists():
                tally.add("failed to load")
                raise ConnectionError("its index is down")

        async def receive(self, ctx, message):
            return message

    async with on_ray(Needy("needy"), host_timeout=2) as rt:
        [host] = [each for each in await rt.actors() if each.path == "needy"]
        outage.touch()
        os.kill(host.pid, signal.SIGKILL)
        await tally.reaches(1)
        run = await rt.start("go")
        while 'elenco_messages_stranded{host="(state)"} 1' not in await rt.metrics():
            await asyncio.sleep(0.1)
        outage.unlink()
        assert (await run.result()).output == "go"
