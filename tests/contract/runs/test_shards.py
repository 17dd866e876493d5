import asyncio
import os
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripts import desk

import elenco as e
from elenco.actors.protocol.shards import BUCKETS, MAX_SHARDS, Shard, bucket_of, shard_of
from elenco.actors.stores import postgres, urls
from elenco.actors.stores.store import Store

on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
on_both = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


@given(st.text(), st.integers(1, MAX_SHARDS))
def test_a_session_is_in_one_shard(session, count):
    holders = [n for n in range(count) if bucket_of(session) in Shard(n, count).buckets()]
    assert holders == [shard_of(session, count)]


def test_buckets_are_stored_and_so_never_change():
    assert (BUCKETS, bucket_of("ana"), bucket_of("bo")) == (48, 18, 35)


def asking(tally):
    async def lookup(ctx: e.Context, order_id: str) -> int:
        await ctx.pause("proceed")
        tally.add(order_id)
        return await ctx.state.incr("n")

    return desk(lookup, mailbox_size=2, concurrency=1)


@on_both
async def test_the_number_of_shards_can_change_between_runtimes(inline, tally):
    async with inline(asking(tally), state_shards=3) as rt:
        paused = await asyncio.gather(*(rt.run(f"o{n}", session_id=f"s{n}") for n in range(12)))
    async with inline(asking(tally), state_shards=2) as rt:
        for first in paused:
            await (await rt.attach(first.run_id)).answer(first.pauses[0].id)
            again = await rt.run("ignored", run_id=first.run_id)  # its new session may be in another shard
            assert (again.output, await rt.state(first.session_id)) == ("1", {"n": 1})
        assert len((await rt.runs()).items) == await rt.prune(older_than=1e-6) == 12
        assert not (await rt.sessions()).items
    assert len(tally.entries) == 12


@on_postgres
def test_shards_commit_side_by_side_unless_they_share_sessions(store, monkeypatch):
    monkeypatch.setattr(postgres, "LOCK_SECONDS", 0.05)
    with ExitStack() as stack:
        even, odd, third = (stack.enter_context(closing(urls.connect(store))) for _ in range(3))
        stack.enter_context(even.transaction(Shard(0, 2)))
        stack.enter_context(odd.transaction(Shard(1, 2)))
        with pytest.raises(e.StoreError, match="stayed locked"), third.transaction(Shard(2, 3)):
            pytest.fail("two owners wrote one session at once")


@on_both
async def test_each_shard_adopts_its_part_of_a_dead_owners_runs(inline, store, tally, gate):
    async def lookup(order_id: str) -> str:
        tally.add(order_id)
        await gate.wait()
        return order_id

    async with inline(desk(lookup)) as rt:
        runs = [await rt.start(name, session_id=name) for name in ("ana", "bo")]
        await tally.reaches(2)
    with closing(database := urls.connect(store)), database.transaction():
        database.execute("INSERT INTO owners VALUES ('dead', 'epoch', 0)")
        database.execute("UPDATE runs SET owner = 'dead'")
        Store(database, "even", Shard(0, 2)).resign("dead")
        assert database.execute("SELECT owner FROM runs ORDER BY session") == [(None,), ("dead",)]
    gate.open()
    async with inline(desk(lookup), state_shards=2) as rt:
        assert [(await (await rt.attach(run.id)).result()).output for run in runs] == ["ana", "bo"]
    with closing(database := urls.connect(store)):
        assert database.execute("SELECT name FROM owners") == []


@on_postgres
async def test_on_ray_a_dead_shard_stops_only_its_own_sessions(on_ray):
    async def lookup(ctx: e.Context, order_id: str) -> int:
        return await ctx.state.incr("n")

    async with on_ray(desk(lookup), state_shards=2) as rt:
        shards = {actor.path: actor.pid for actor in await rt.actors() if actor.kind == "state"}
        assert list(shards) == ["(state)#1", "(state)#2"] and len(set(shards.values())) == 2
        victim = list(shards.values())[shard_of("bo", 2)]
        os.kill(victim, signal.SIGSTOP)
        try:
            waiting = asyncio.create_task(rt.run("o1", session_id="bo"))
            assert (await rt.run("o2", session_id="ana")).output == "1" and not waiting.done()
        finally:
            os.kill(victim, signal.SIGKILL)
        assert (await waiting).output == "1"


def test_too_many_shards_are_refused():
    with pytest.raises(e.DefinitionError, match="state_shards=17 is past the most, 16"):
        e.Runtime(e.Agent("a", model=e.ScriptedModel("hi")), state_shards=17)
