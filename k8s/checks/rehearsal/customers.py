"""Steady load on the gateways' Service. Each customer starts a run, and then waits for it."""

import asyncio
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp

from elenco.cluster.demo.desk import question

RATE = 4


@dataclass
class Tally:
    """What became of the customers who came during one step."""

    name: str
    began: float = field(default_factory=time.monotonic)
    accepted: dict = field(default_factory=dict)  # each run's id, and when
    seconds: dict = field(default_factory=dict)  # of those that have ended
    failures: int = 0  # requests that got no answer, or an error
    turned_away: int = 0


class Customers:
    def __init__(self, http):
        self.tallies = []
        self._http = http

    def begin(self, name):
        self.tallies.append(Tally(name))

    def caught_up(self):
        """Every accepted run has ended, but for those of the last 5 s, and so has one of this step's."""
        now = time.monotonic()
        late = (
            run not in each.seconds and now - at > 5
            for each in self.tallies
            for run, at in each.accepted.items()
        )
        return bool(self.tallies[-1].seconds) and not any(late)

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
            tally.failures += 1
            await asyncio.sleep(1)
        tally.seconds[run] = time.monotonic() - came

    async def _ask(self, method, path, **options):
        try:
            async with self._http.request(method, path, raise_for_status=True, **options) as answer:
                return await answer.json()
        except (aiohttp.ClientError, TimeoutError):
            return None
