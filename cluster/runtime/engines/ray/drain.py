"""Drains one host: its messages get half the time to end, and its steps the rest."""

import asyncio
import time

from elenco.cluster.runtime.engines.ray.fleet import Fleet

#: How long a host has to drain when its node is in no hurry.
UNHURRIED = 600.0
#: What is left of a node's last seconds for a drained host to close in.
MARGIN = 3.0


class HostDrain:
    def __init__(self, fleet: Fleet, host: str) -> None:
        self._fleet = fleet
        self._host = host
        self._began = time.monotonic()
        self._seconds = UNHURRIED

    def hurry(self, seconds_left: float) -> None:
        """Its node is about to go. That can be learnt at any point of the drain."""
        self._seconds = min(self._seconds, max(1, time.monotonic() - self._began + seconds_left - MARGIN))

    async def drain(self) -> bool:
        """Say whether the host closed in good order."""
        if self._fleet.hosts[self._host].pinned:
            await self._allow("leave", 0.5)
        else:  # Ray will move it, and it has no stand-in meanwhile, so its messages are not waited for
            await self._fleet.call("leave", [self._host], 0.5)
        await self._allow("finish_steps", 1)
        return bool(await self._fleet.call("close", [self._host], MARGIN, None))

    async def _allow(self, method: str, share: float) -> None:
        call = asyncio.create_task(self._fleet.call(method, [self._host], UNHURRIED))
        try:
            while not (await asyncio.wait([call], timeout=0.2))[0]:
                if time.monotonic() - self._began > share * self._seconds:
                    return
        finally:
            call.cancel()
