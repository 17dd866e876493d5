"""Every process's metrics as one page, and the HTTP endpoint for it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from elenco.actors.errors import DefinitionError
from elenco.cluster.runtime.metrics.readings import BUCKETS, FAMILIES, Reading

_BOUNDS = [*map(str, BUCKETS), "+Inf"]
_NUMBERS = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily}


@dataclass(frozen=True)
class _Collector:
    readings: Sequence[Reading]
    common: Mapping[str, str]

    def collect(self) -> Iterator[Metric]:
        """Each sample names its host. Were they summed here, one host's restart would bend every rate."""
        for name, (kind, text, labels) in FAMILIES.items() if self.readings else ():
            make: Callable[..., Any] = _NUMBERS.get(kind, HistogramMetricFamily)
            family = make(f"elenco_{name}", text, labels=[*labels, "host", *self.common])
            for reading in self.readings:
                for values, number in reading.numbers.get(name, {}).items():
                    family.add_metric([*values, reading.host, *self.common.values()], number)
                for values, (*counts, total) in reading.histograms.get(name, {}).items():
                    buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
                    family.add_metric([*values, reading.host, *self.common.values()], buckets, total)
            yield family


def render(readings: Sequence[Reading], common: Mapping[str, str]) -> str:
    return generate_latest(_Collector(readings, common)).decode()


@asynccontextmanager
async def serving(page: Callable[[], Awaitable[str]], host: str, port: int) -> AsyncIterator[None]:
    from aiohttp import web  # slow to import, and most runtimes serve nothing

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=(await page()).encode(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, OverflowError) as error:
            raise DefinitionError(
                f"cannot serve metrics on {host}:{port}: {error}. Choose another port."
            ) from None
        yield
    finally:
        await runner.cleanup()
