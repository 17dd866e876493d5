"""A gateway's /metrics as readings, and counters for actors that are known only from those."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from elenco.cluster.devtools.loadtest.load.gateway_client import Caller
from elenco.cluster.devtools.loadtest.measure.counters import GATEWAY, Counters
from elenco.cluster.runtime.metrics.readings import FAMILIES, Reading

READ_TIMEOUT_SECONDS = 10
INLINE = f"{GATEWAY} inline"


def parsed(page: str) -> dict[str, list[Reading]]:
    """By the app's version. A histogram has only its count and sum: its buckets are most of the work."""
    lines = (
        line
        for line in page.split("\n")
        if line.startswith("elenco_") and not line.partition("{")[0].endswith("_bucket")
    )
    found: defaultdict[str, dict[str, Reading]] = defaultdict(dict)
    for family in text_string_to_metric_families("\n".join(lines)):
        for name, labels, value, *_ in family.samples:
            host, name = labels["host"], name.removeprefix("elenco_").removesuffix("_total")
            reading = found[labels.get("version", "")].setdefault(host, Reading(host, 0, {}, {}))
            stem, _, part = name.rpartition("_")
            if name in FAMILIES:
                reading.numbers.setdefault(name, {})[
                    tuple(map(labels.__getitem__, FAMILIES[name].labels))
                ] = value
            elif stem in FAMILIES:
                series = tuple(map(labels.__getitem__, FAMILIES[stem].labels))
                reading.histograms.setdefault(stem, {}).setdefault(series, [0, 0])[part == "sum"] = value
    return {version: list(readings.values()) for version, readings in found.items()}


class Scraper:
    """Reads a gateway's /metrics. It keeps to the first app version seen, since versions share host names."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._version: str | None = None
        self._latest: dict[str, Reading] = {}

    async def readings(self) -> list[Reading]:
        """Fetch the page, and return the readings that changed since the last fetch."""
        async with asyncio.timeout(READ_TIMEOUT_SECONDS):
            page = await self._caller.read("GET", "/metrics")
        return self.changed(await asyncio.to_thread(parsed, page.decode()))

    def changed(self, versions: dict[str, list[Reading]]) -> list[Reading]:
        """The readings that are new. The page has no pids, so a process whose counts fell gets a new one."""
        if self._version is None:
            self._version = next(iter(versions), None)
        readings, fresh = versions.get(self._version or "", []), []
        if [each.host for each in readings] == ["inline"]:
            readings = [replace(readings[0], host=INLINE)]
        for reading in readings:
            if earlier := self._latest.get(reading.host):
                if reading.cpu_seconds == earlier.cpu_seconds:
                    continue  # a gateway on a cluster reports only now and then
                replaced = reading.cpu_seconds < earlier.cpu_seconds or _age(reading) < _age(earlier)
                reading = replace(reading, pid=earlier.pid + replaced)
            self._latest[reading.host] = reading
            fresh.append(reading)
        return fresh


def _age(reading: Reading) -> float:
    """How often it has timed its event loop."""
    return reading.histograms.get("event_loop_lag_seconds", {}).get((), [0])[0]


class RemoteCounters(Counters):
    """Counters for actors that are known only by their paths and their metrics."""

    def __init__(self, paths: Collection[str]) -> None:
        super().__init__({}, inline=False)
        self.paths = list(paths)
        self._leaders = {path.rpartition("/")[0] for path in paths}
        self._most_at_work: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, readings: Iterable[Reading], now: float) -> None:
        super().add(readings := list(readings), now)
        for reading in readings:
            for (path,), working in reading.numbers.get("mailbox_working", {}).items():
                if reading.numbers["mailbox_depth"][path,]:
                    self._most_at_work[path] |= Counter({reading.host: int(working)})

    def _places(self, path: str) -> int | None:
        """The most that were seen at work while others waited."""
        return self._most_at_work[path].total() or None

    def _is_pattern_tool(self, path: str, name: str) -> bool:
        """Metrics do not tell a leader's own tools from its delegations."""
        return path in self._leaders
