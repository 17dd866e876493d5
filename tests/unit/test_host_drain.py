"""How long a draining host is waited for."""

import asyncio

from elenco.cluster.runtime.engines.ray.drain import CLOSE_MARGIN_SECONDS, HostDrain
from elenco.cluster.runtime.placement.plans import HostPlan


async def test_a_drain_that_has_begun_is_cut_short_when_its_node_must_go():
    calls, asked_to_leave = [], asyncio.Event()

    class BusyFleet:
        hosts = {"host": HostPlan("host", ["a"], "node", pinned=True)}  # noqa: RUF012

        async def call(self, method, names, seconds, *arguments):
            calls.append(method)
            if method == "leave":
                asked_to_leave.set()
                await asyncio.sleep(seconds)
            return {"host": None}

    host_drain = HostDrain(BusyFleet(), "host")
    drain = asyncio.create_task(host_drain.drain())
    await asked_to_leave.wait()
    host_drain.hurry(CLOSE_MARGIN_SECONDS + 1)
    host_drain.hurry(float("inf"))
    assert (await drain, calls) == (True, ["leave", "finish_steps", "close"])
