"""Limits that all hosts share."""

import asyncio
import os
import signal
from bisect import bisect_left
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gates import until
from support.server import completion, refusal

import elenco as e
from elenco.actors.kernel.permits import Permits
from elenco.actors.protocol import wire
from elenco.actors.state.quotas import Quotas


class Desk:
    """A quota on a clock that the test turns, and one host."""

    def __init__(self, **limits):
        self.now, self.granted, self.last_ticket = 0.0, [], 0
        self.quota, self.quotas = wire.Quota("m", **limits), Quotas(lambda: self.now, 0)

    def send(self, notice):
        self.granted.append(SimpleNamespace(at=self.now, ticket=notice.ticket))

    def claim(self, session="s", units=0):
        self.quotas.acquire(self, wire.Claim(self.last_ticket + 1, self.quota, session, units))

    def release(self, ticket, units=0, rest=0):
        self.quotas.release(self, wire.Release("", ticket, units, rest))

    def wait(self, seconds):
        for _ in range(round(seconds * 5)):
            self.quotas.grant()
            self.now += 0.2


@given(st.integers(1, 600), st.integers(0, 300))
def test_no_minute_holds_more_than_its_requests_and_few_go_unused(limit, idle):
    desk = Desk(per_minute=limit)
    desk.wait(idle)
    for _ in range(4 * limit):
        desk.claim()
    desk.wait(180)
    times = [grant.at for grant in desk.granted]
    assert max(bisect_left(times, at + 60) - number for number, at in enumerate(times)) <= limit
    assert len(times) >= 0.95 * 3 * limit


def test_tokens_are_counted_as_they_turned_out():
    def granted(used):
        desk = Desk(units_per_minute=6_200)
        for _ in range(200):
            desk.claim(units=500)
        for _ in range(300):
            desk.wait(0.2)
            for grant in desk.granted:
                desk.release(grant.ticket, used)  # a repeat changes nothing
        return len(desk.granted)

    assert (granted(100), granted(500), granted(3000)) == (61, 13, 3)


def test_sessions_take_turns():
    desk = Desk(at_once=1)
    for session in "aaaabc":
        desk.claim(session)
    for _ in range(6):
        desk.wait(0.2)
        desk.release(desk.granted[-1].ticket)
    assert [grant.ticket for grant in desk.granted] == [1, 5, 6, 2, 3, 4]


def test_one_refusal_makes_everyone_rest():
    desk = Desk(at_once=10)
    desk.claim()
    desk.wait(0.2)
    desk.release(1, rest=5)
    desk.claim("another")
    desk.wait(10)
    assert desk.granted[1].at == pytest.approx(5.2, abs=0.21)


async def test_a_429_asks_for_that_rest(server, ask, monkeypatch):
    rests, release = [], Quotas.release
    monkeypatch.setattr(Quotas, "release", lambda *given: (rests.append(given[2].rest), release(*given)))
    busy = refusal(429, "Slow down.", **{"retry-after-ms": "50"})
    assert (await ask(server.model(busy, completion("ok"), max_concurrency=9)))[0].output == "ok"
    assert rests == [0.05, 0]


async def test_a_model_without_limits_asks_for_no_permit(ask, monkeypatch):
    monkeypatch.delattr(Permits, "hold")
    assert (await ask(e.ScriptedModel("hi")))[0].output == "hi"


async def test_the_limit_holds_across_hosts_and_a_cancel_frees_its_permit(server, runtime, gate):
    peak = 0

    async def slow(body):
        nonlocal peak
        peak = max(peak, server.in_flight)
        await gate.wait()
        return completion("ok")

    model = server.model(slow, max_concurrency=3)
    async with runtime(e.Workflow("w", steps=[e.Parallel(*(e.Agent(n, model=model) for n in "ab"))])) as rt:
        first = await rt.start("go")
        await until(lambda: server.in_flight == 2)
        others = [await rt.start("go") for _ in range(5)]
        await until(lambda: server.in_flight == 3)
        assert peak == 3
        await first.cancel()
        await until(lambda: len(server.bodies) == 5)
        gate.open()
        assert {(await run.result()).status for run in others} == {"completed"}
    assert len(server.bodies) == 12


@pytest.mark.parametrize("victim", ["a", "state"])
async def test_a_death_loses_no_permit_and_adds_none(server, on_ray, gate, victim):
    seen = []

    async def slow(body):
        seen.append(server.in_flight)
        await gate.wait()
        return completion("ok")

    async with on_ray(e.Agent("a", model=server.model(slow, max_concurrency=2))) as rt:
        runs = [await rt.start("go") for _ in range(4)]
        await until(lambda: server.in_flight == 2)
        os.kill(
            next(each.pid for each in await rt.actors() if victim in (each.path, each.kind)), signal.SIGKILL
        )
        runs.append(await rt.start("go"))
        if victim == "a":
            await until(lambda: len(seen) == 4)
        else:
            await asyncio.sleep(3)  # past the time that a new state actor waits before it grants
            assert len(seen) == 2
        gate.open()
        assert {(await run.result()).status for run in runs} == {"completed"}
    assert max(seen) == 2
