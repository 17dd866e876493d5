"""Starts the simulated model in a process of its own, so that its work is not counted as the caller's."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from elenco.actors.errors import DefinitionError, ModelError
from elenco.actors.models.providers.openai import OpenAIModel
from elenco.cluster.simulated.completions import MODEL


@asynccontextmanager
async def simulated_server(*, latency: float = 0) -> AsyncIterator[str]:
    """The base URL of a server that waits `latency` seconds before each reply."""
    if not latency >= 0:
        raise DefinitionError(f"latency={latency!r} must be a number of seconds, 0 or more.")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "elenco.cluster.simulated.server", str(latency)),
        stdin=PIPE,
        stdout=PIPE,
        process_group=0,  # Ctrl-C is for the parent, which closes its runtime first
    )
    assert process.stdin and process.stdout
    try:
        if not (url := (await process.stdout.readline()).decode().strip()):
            raise ModelError("the simulated model did not start. Its own error is printed above.")
        with _bypassing_proxies():
            yield url
    finally:
        process.stdin.close()
        await process.wait()


@asynccontextmanager
async def simulated_model(*, latency: float = 0) -> AsyncIterator[OpenAIModel]:
    async with simulated_server(latency=latency) as url:
        yield OpenAIModel(MODEL, base_url=url, api_key="unused")  # or the user's real key would be sent


@contextmanager
def _bypassing_proxies() -> Iterator[None]:
    """HTTP clients send even loopback calls to HTTP_PROXY. Hosts of an embedded Ray inherit this."""
    before = os.environ.get("no_proxy")  # where both are set, the lower-case one wins
    exempt = before or os.environ.get("NO_PROXY")
    os.environ.update(no_proxy=f"{exempt},127.0.0.1" if exempt else "127.0.0.1")
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("no_proxy", None)
        else:
            os.environ.update(no_proxy=before)
