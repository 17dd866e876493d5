"""Watches a test: it hears of every run, and reads every process now and then."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from elenco.cluster.loadtest.load.target import Outcome
from elenco.cluster.loadtest.measure import probes
from elenco.cluster.loadtest.measure.ledger import GENERATOR, MODEL, Ledger, Sums, since
from elenco.cluster.loadtest.measure.tally import Tally
from elenco.cluster.loadtest.measure.timeline import Slice, Timeline
from elenco.cluster.loadtest.report.figures import Point
from elenco.cluster.metrics.readings import Reading
from elenco.cluster.simulated.provider import Stats

#: A large topology is read less often, so that watching it does not slow it.
ACTORS_READ_A_SECOND = 1_000


@dataclass(frozen=True)
class Snapshot:
    at: float
    machine_cpu_seconds: float
    processes: Sums
    model: Stats | None


class Monitor:
    def __init__(
        self,
        ledger: Ledger,
        readings: Callable[[], Awaitable[list[Reading]]],
        model: probes.ModelProbe | None,
        actors: int,
    ) -> None:
        self.ledger = ledger
        self._readings = readings
        self._model = model
        self._stats: Stats | None = None
        self._interval = max(1, min(10, actors // ACTORS_READ_A_SECOND))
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

    async def begin(self) -> None:
        self._last = await self.snapshot()
        self.began = self._last.at

    async def snapshot(self) -> Snapshot:
        async with self._lock:
            readings, stats = await asyncio.gather(self._readings(), self._model_stats())
            if all(self.ledger.role(each.host) != "inline" for each in readings):
                readings.append(probes.own_reading(GENERATOR))
            if stats:
                self._stats = stats
                readings.append(probes.reading(MODEL, 0, stats.cpu_seconds, stats.memory_bytes))
            self.ledger.add(readings, now := time.monotonic())
            return Snapshot(now, probes.machine_cpu_seconds(), self.ledger.processes(), self._stats)

    async def watch(self, show: Callable[[Point], None]) -> None:
        while True:
            await asyncio.sleep(self._interval - (time.monotonic() - self.began) % self._interval)
            show(self.cut(await self.snapshot()))

    def cut(self, now: Snapshot, *, last: bool = False) -> Point:
        """Add the time since the last cut to the timeline."""
        before, recent, self._last, self._recent = self._last, self._recent, now, Tally()
        cpu = defaultdict(float, machine=now.machine_cpu_seconds - before.machine_cpu_seconds)
        memory: defaultdict[str, float] = defaultdict(float)
        tokens: Counter[str] = Counter()
        for name, grown in since(now.processes, before.processes).items():
            cpu[self.ledger.role(name)] += grown["cpu"]
            tokens.update(input=round(grown["input"]), output=round(grown["output"]))
        for name, size in self.ledger.memory().items():
            memory[self.ledger.role(name)] += size
        at, seconds = now.at - self.began, max(now.at - before.at, 1e-6)
        piece = Slice(at, seconds, recent.runs, self._in_flight, recent.latency, tokens, cpu, memory)
        self.timeline.add(piece, last=last)
        return piece.point()

    async def _model_stats(self) -> Stats | None:
        return await self._model.stats() if self._model else None
