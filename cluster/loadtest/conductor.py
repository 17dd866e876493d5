"""Takes a test through its stages, and gives the report of whatever ran."""

import asyncio
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from random import Random
from typing import Protocol

from msgspec.structs import replace

from elenco.cluster.loadtest.load import ramp
from elenco.cluster.loadtest.load.arrivals import Generator
from elenco.cluster.loadtest.load.inputs import Inputs
from elenco.cluster.loadtest.load.target import RuntimeTarget
from elenco.cluster.loadtest.measure import probes
from elenco.cluster.loadtest.measure.ledger import Ledger
from elenco.cluster.loadtest.measure.monitor import Monitor
from elenco.cluster.loadtest.measure.stage import Recording
from elenco.cluster.loadtest.plan import Plan
from elenco.cluster.loadtest.report import bottleneck, conclusion, thresholds
from elenco.cluster.loadtest.report.figures import Kill, Point, Report, Stage
from elenco.cluster.loadtest.rig import Rig

MAX_KILLS_LISTED = 1_000
_CANCEL_SECONDS = 5


class View(Protocol):
    def stage_began(self, rate: float | None, seconds: float, *, warmup: bool) -> None: ...

    def stage_ended(self, stage: Stage) -> None: ...

    def moment(self, point: Point) -> None: ...

    def killed(self, kill: Kill) -> None: ...


class Conductor:
    def __init__(self, plan: Plan, rig: Rig, inputs: Inputs, view: View) -> None:
        self._plan, self._load = replace(plan, setup=rig.setup), plan.load
        self._rig = rig
        self._view = view
        actors, approve = rig.runtime.definitions, plan.setup.tool_latency is not None
        self._ledger = Ledger(actors, inline=plan.setup.engine == "inline")
        self._monitor = Monitor(self._ledger, rig.runtime.engine.readings, rig.model, len(actors))
        self._target = RuntimeTarget(rig.runtime, inputs, stream=plan.load.stream, approve=approve)
        self._generator = Generator(self._target, self._monitor, plan.load.timeout)
        self._circumstances = bottleneck.Circumstances(
            rig.setup, len(probes.cores()), rig.has_limited_models()
        )
        self._victims = Random(f"kills {plan.load.seed}")
        self._started = datetime.now(UTC)
        self._stages: list[Stage] = []
        self._kills: list[Kill] = []
        self._killed = 0
        self._finished = False

    async def conduct(self) -> None:
        """If this is cancelled, the stage under way is closed first, and `report` tells of it."""
        await self._monitor.begin()
        watching = asyncio.create_task(self._monitor.watch(self._view.moment))
        try:
            if self._load.warmup:
                await self._stage(self._load.rate, self._load.warmup, warmup=True)
            for rate in self._rates():
                await self._stage(rate, self._load.duration)
            self._finished = True
        finally:
            watching.cancel()
            # Runs left in a store that is kept would go on in the next test.
            await self._target.settle(_CANCEL_SECONDS if self._rig.keeps_store else 0)
            self._monitor.cut(await self._monitor.snapshot(), last=True)

    def report(self, ready_seconds: float) -> Report | None:
        if not (stages := self._stages):
            return None
        result, limit = conclusion.decisive(stages)
        checks, passed = conclusion.judged(stages[result], self._plan)
        return Report(
            version=metadata.version("elenco"),
            started=self._started.isoformat(timespec="seconds"),
            plan=self._plan,
            actors=len(self._rig.runtime.definitions),
            cores=self._circumstances.cores,
            ready_seconds=ready_seconds,
            interrupted=not self._finished,
            passed=passed and self._finished,
            checks=checks,
            highest_rate=stages[result].rate if stages[result].held else None,
            bottleneck=stages[limit].findings[0],
            result_stage=result,
            bottleneck_stage=limit,
            stages=[
                each if n in (result, limit) else replace(each, actors=[]) for n, each in enumerate(stages)
            ],
            kills=self._kills,
            timeline=self._monitor.timeline.points(),
        )

    def _rates(self) -> Iterator[float | None]:
        yield self._load.rate
        while self._load.ramp:
            held = {each.rate: each.held for each in self._stages if each.rate and each.held is not None}
            if (rate := ramp.next_rate(held, self._load.max_rate)) is None:
                return
            yield rate

    async def _stage(self, rate: float | None, seconds: float, *, warmup: bool = False) -> None:
        monitor, killed = self._monitor, self._killed
        first = await monitor.snapshot()
        recording = Recording(self._ledger, first, seconds, open_loop=rate is not None)
        monitor.stage = recording.tally
        self._view.stage_began(rate, seconds, warmup=warmup)
        try:
            await self._offer(rate, seconds, kills=not warmup)
            recording.loaded = await monitor.snapshot()
            await self._generator.drain()
        finally:
            await self._generator.abandon()
            stage = recording.close(await monitor.snapshot())
            stage.warmup, stage.rate, stage.concurrency = warmup, rate, self._load.concurrency
            stage.began, stage.kills = first.at - monitor.began, self._killed - killed
            stage.findings = bottleneck.findings(stage, self._circumstances)
            self._stages.append(stage)
        if self._load.ramp and not warmup:
            stage.held = thresholds.holds(stage, self._plan.thresholds)
        self._view.stage_ended(stage)

    async def _offer(self, rate: float | None, seconds: float, *, kills: bool) -> None:
        load = self._load
        killing = asyncio.create_task(self._kill_hosts(load.kill_every if kills else None, seconds))
        try:
            if rate is None:
                await self._generator.closed_loop(load.concurrency or 1, seconds)
            else:
                random = Random(f"arrivals {load.seed} {len(self._stages)}")
                await self._generator.open_loop(rate, seconds, load.arrivals, random)
        finally:
            if not killing.cancel():
                killing.result()

    async def _kill_hosts(self, every: float | None, seconds: float) -> None:
        ends = time.monotonic() + seconds
        while every and time.monotonic() + every < ends:
            await asyncio.sleep(every)
            await self._monitor.snapshot()  # its counts die with it
            host = self._victims.choice(self._ledger.hosts())
            self._killed += 1
            self._view.killed(kill := Kill(time.monotonic() - self._monitor.began, host))
            if len(self._kills) < MAX_KILLS_LISTED:
                self._kills.append(kill)
            await self._rig.runtime.engine.crash(host)
