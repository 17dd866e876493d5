"""Every process's metrics as one page, and the HTTP endpoint for it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from elenco.actors.errors import DefinitionError


class _Merged:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._families: dict[str, Metric] = {}
        for metric in metrics:
            if (family := self._families.setdefault(metric.name, metric)) is not metric:
                family.samples += metric.samples

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


def render(metrics: Iterable[Metric]) -> str:
    return generate_latest(_Merged(metrics)).decode()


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
