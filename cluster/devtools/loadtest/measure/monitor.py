"""Watches a test: it hears of every run, and reads every process now and then."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from elenco.cluster.devtools.loadtest.load.target import Outcome
from elenco.cluster.devtools.loadtest.measure import probes
from elenco.cluster.devtools.loadtest.measure.counters import GENERATOR, MODEL, Counters, Sums, since
from elenco.cluster.devtools.loadtest.measure.tally import Tally
from elenco.cluster.devtools.loadtest.measure.timeline import Slice, Timeline
from elenco.cluster.devtools.loadtest.report.figures import Point
from elenco.cluster.devtools.mock_model.provider import Stats
from elenco.cluster.runtime.metrics.readings import Reading

#: A large topology is read less often, so that watching it does not slow it.
ACTORS_READ_A_SECOND = 1_000


@dataclass(frozen=True)
class Snapshot:
    """The totals of the machine, of each process and of the mock model at one moment."""

    at: float
    machine_cpu_seconds: float
    processes: Sums
    model: Stats | None


class Monitor:
    """The generator's `Listener`. It also reads the processes at intervals, to build the timeline."""

    def __init__(
        self,
        counters: Counters,
        readings: Callable[[], Awaitable[list[Reading]]],
        model: probes.ModelProbe | None,
    ) -> None:
        self.counters = counters
        self._readings = readings
        self._model = model
        self._stats: Stats | None = None
        self._interval = max(1, min(10, len(counters.paths) // ACTORS_READ_A_SECOND))
        self.timeline = Timeline(self._interval)
        self.stage, self._recent = Tally(), Tally()
        self._in_flight = 0
        self._lock = asyncio.Lock()  # or an older reading could come in after a newer one

    def started(self, lateness: float) -> None:
        self._in_flight += 1
        self.stage.started(lateness)
        self._recent.runs.started += 1

    def ended(self, outcome: Outcome, scheduled: float, now: float) -> None:
        self._in_flight -= 1
        self.stage.ended(outcome, scheduled, now)
        self._recent.ended(outcome, scheduled, now)

    def missed(self, runs: int) -> None:
        self.stage.missed(runs)
        self._recent.missed(runs)

    @asynccontextmanager
    async def watching(self, show: Callable[[Point], None]) -> AsyncIterator[None]:
        """Add a point to the timeline at each interval meanwhile, and pass it to `show`."""
        self._last = await self.snapshot()
        self.began = self._last.at
        task = asyncio.create_task(self._watch(show))
        try:
            yield
        finally:
            async with self._lock:  # so that the task is not cancelled halfway through a slice
                if not task.cancel():
                    task.result()
                await self._add_slice(last=True)

    async def snapshot(self) -> Snapshot:
        """Read every process now."""
        async with self._lock:
            return await self._read()

    async def _watch(self, show: Callable[[Point], None]) -> None:
        while True:
            await asyncio.sleep(self._interval - (time.monotonic() - self.began) % self._interval)
            async with self._lock:
                show(await self._add_slice())

    async def _read(self) -> Snapshot:
        """It is dated by its start: most processes answer at once, and a dead one holds it up for seconds."""
        now, machine = time.monotonic(), probes.machine_cpu_seconds()
        own = [] if self.counters.inline else [probes.own_reading(GENERATOR)]
        readings, stats = await asyncio.gather(self._readings(), self._model_stats())
        if stats:
            self._stats = stats
            own.append(probes.reading(MODEL, 0, stats.cpu_seconds, stats.memory_bytes))
        self.counters.add([*readings, *own], now)
        return Snapshot(now, machine, self.counters.processes(), self._stats)

    async def _add_slice(self, *, last: bool = False) -> Point:
        """Add the time since the last slice to the timeline."""
        before, recent, in_flight, self._recent = self._last, self._recent, self._in_flight, Tally()
        self._last = now = await self._read()
        cpu = defaultdict(float, machine=now.machine_cpu_seconds - before.machine_cpu_seconds)
        memory: defaultdict[str, float] = defaultdict(float)
        tokens: Counter[str] = Counter()
        for name, grown in since(now.processes, before.processes).items():
            cpu[self.counters.role(name)] += grown["cpu"]
            tokens.update(input=round(grown["input"]), output=round(grown["output"]))
        for name, size in self.counters.memory().items():
            memory[self.counters.role(name)] += size
        at, seconds = now.at - self.began, max(now.at - before.at, 1e-6)
        piece = Slice(at, seconds, recent.runs, in_flight, recent.latency, tokens, cpu, memory)
        self.timeline.add(piece, last=last)
        return piece.point()

    async def _model_stats(self) -> Stats | None:
        return await self._model.stats() if self._model else None
