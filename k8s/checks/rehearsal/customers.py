"""Steady load on the gateways' Service. Each customer starts a run, and then waits for it."""

import asyncio
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import aiohttp

from elenco.cluster.devtools.demo.desk import question

RATE = 4


@dataclass
class Tally:
    """The customers who came during one step, and the trouble that any had during it."""

    name: str
    began: float = field(default_factory=time.monotonic)
    accepted: dict = field(default_factory=dict)  # each run's id, and when
    ended: set = field(default_factory=set)
    slowest: float = 0  # of the runs that ended during it
    failures: int = 0  # waits that got no answer, or an error
    turned_away: int = 0


class Customers:
    def __init__(self, http, log):
        self.tallies = []
        self._http, self._log = http, log

    def begin(self, name):
        self.tallies.append(Tally(name))

    def caught_up(self):
        """Every accepted run has ended, but for those of the last 5 s, and so has one of this step's."""
        now = time.monotonic()
        late = (
            run not in each.ended and now - at > 5
            for each in self.tallies
            for run, at in each.accepted.items()
        )
        return bool(self.tallies[-1].ended) and not any(late)

    async def come(self):
        async with asyncio.TaskGroup() as visits:
            for number in itertools.count():
                visits.create_task(self._visit(number, self.tallies[-1]))
                await asyncio.sleep(1 / RATE)

    async def outcomes(self, tally):
        """Asked anew, so that a run which ended and was then forgotten counts as lost."""
        runs = [await self._ask("GET", f"/v1/runs/{run}?wait=true&tree=false") for run in tally.accepted]
        return Counter(run["status"] if run else "lost" for run in runs)

    async def _visit(self, number, tally):
        run, came = f"run-{number}", time.monotonic()
        if not await self._ask("POST", "/v1/runs", json={"input": question(number), "run_id": run}):
            tally.turned_away += 1
            return
        tally.accepted[run] = came
        while not await self._ask("GET", f"/v1/runs/{run}?wait=true&tree=false"):
            self.tallies[-1].failures += 1
            await asyncio.sleep(1)
        tally.ended.add(run)
        self.tallies[-1].slowest = max(self.tallies[-1].slowest, time.monotonic() - came)

    async def _ask(self, method, path, **options):
        try:
            async with self._http.request(method, path, raise_for_status=True, **options) as answer:
                return await answer.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            print(
                f"{datetime.now():%T} {method} {path}: {type(error).__name__} {error}",
                file=self._log,
                flush=True,
            )
            return None
