"""Drains one host: its messages get half the time to end, and its steps the rest."""

import asyncio
import time

from elenco.cluster.runtime.engines.ray.fleet import Fleet

#: How long a host has to drain if its node has no deadline.
MAX_DRAIN_SECONDS = 600.0
#: How long before its node's deadline a drain ends, so that the host has time to close.
CLOSE_MARGIN_SECONDS = 3.0


class HostDrain:
    def __init__(self, fleet: Fleet, host: str) -> None:
        self._fleet = fleet
        self._host = host
        self._began = time.monotonic()
        self._seconds = MAX_DRAIN_SECONDS

    def hurry(self, seconds_left: float) -> None:
        """Shorten the drain, even one that has begun, because the node goes in `seconds_left`."""
        self._seconds = min(
            self._seconds, max(1, time.monotonic() - self._began + seconds_left - CLOSE_MARGIN_SECONDS)
        )

    async def drain(self) -> bool:
        """Return whether the host closed cleanly."""
        if self._fleet.hosts[self._host].pinned:
            await self._call_within("leave", 0.5)
        else:
            # Nothing serves its mailboxes until Ray restarts it elsewhere, so do not wait for its messages.
            await self._fleet.call("leave", [self._host], 0.5)
        await self._call_within("finish_steps", 1)
        return bool(await self._fleet.call("close", [self._host], CLOSE_MARGIN_SECONDS, None))

    async def _call_within(self, method: str, share: float) -> None:
        """Call the host, and wait until it returns or this share of the drain's time has passed."""
        call = asyncio.create_task(self._fleet.call(method, [self._host], MAX_DRAIN_SECONDS))
        try:
            while not (await asyncio.wait([call], timeout=0.2))[0]:
                if time.monotonic() - self._began > share * self._seconds:
                    return
        finally:
            call.cancel()
