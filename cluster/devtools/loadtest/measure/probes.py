"""Reads what is not an actor: this process, the machine, and the simulated model."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec
import psutil

from elenco.cluster.devtools.mock_model.provider import Stats
from elenco.cluster.runtime.metrics.readings import Reading

_TIMEOUT_SECONDS = 3


def cores() -> list[int]:
    """Those that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


def machine_cpu_seconds() -> float:
    """The busy time so far of the cores that this process may use, with that of other programs."""
    ours = set(cores())
    times = [each for number, each in enumerate(psutil.cpu_times(percpu=True)) if number in ours]
    kinds = "user", "nice", "system", "irq", "softirq", "steal"
    return sum(float(getattr(each, kind, 0)) for each in times for kind in kinds)


def reading(name: str, pid: int, cpu_seconds: float, memory_bytes: float) -> Reading:
    """A reading that has only CPU and memory."""
    return Reading(name, pid, {"cpu_seconds": {(): cpu_seconds}, "memory_bytes": {(): memory_bytes}}, {})


def own_reading(name: str) -> Reading:
    return reading(name, os.getpid(), time.process_time(), psutil.Process().memory_info().rss)


class ModelProbe:
    """Reads the mock model's statistics over HTTP."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http = http
        self.url = url

    async def stats(self) -> Stats | None:
        """None if it is too busy to answer, or is no simulated model."""
        try:
            async with self._http.get(f"{self.url}/stats", allow_redirects=False) as response:
                return msgspec.json.decode(await response.read(), type=Stats)
        except (aiohttp.ClientError, TimeoutError, ValueError):
            return None


@asynccontextmanager
async def model_probe(url: str) -> AsyncIterator[ModelProbe]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)) as http:
        yield ModelProbe(http, url)
