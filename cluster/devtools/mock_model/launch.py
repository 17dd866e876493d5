"""Starts the simulated model in a process of its own, so that its work is not counted as the caller's."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import msgspec

from elenco.actors.errors import ModelError
from elenco.actors.models.providers.openai import OpenAIModel
from elenco.cluster.devtools.mock_model.completions import MODEL
from elenco.cluster.devtools.mock_model.profile import Profile

_INSTANT = Profile()


@asynccontextmanager
async def simulated_server(profile: Profile = _INSTANT) -> AsyncIterator[str]:
    """Start the server, yield its base URL, and stop it afterwards."""
    process = await asyncio.create_subprocess_exec(
        *(
            sys.executable,
            "-P",
            "-m",
            "elenco.cluster.devtools.mock_model.server",
            msgspec.json.encode(profile),
        ),
        stdin=PIPE,
        stdout=PIPE,
        process_group=0,  # Ctrl-C is for the parent, which closes its runtime first
    )
    assert process.stdin and process.stdout
    try:
        if not (url := (await process.stdout.readline()).decode().strip()):
            raise ModelError("the simulated model did not start. Its own error is printed above.")
        with bypassing_proxies("127.0.0.1"):
            yield url
    finally:
        process.stdin.close()
        await process.wait()


@asynccontextmanager
async def simulated_model(profile: Profile = _INSTANT) -> AsyncIterator[OpenAIModel]:
    """Start the server, and yield a model that calls it."""
    async with simulated_server(profile) as url:
        yield OpenAIModel(MODEL, base_url=url, api_key="unused")  # or the user's real key would be sent


@contextmanager
def bypassing_proxies(host: str) -> Iterator[None]:
    """HTTP clients send even loopback calls to HTTP_PROXY. Hosts of an embedded Ray inherit this."""
    before = os.environ.get("no_proxy")  # where both are set, the lower-case one wins
    exempt = before or os.environ.get("NO_PROXY")
    os.environ.update(no_proxy=f"{exempt},{host}" if exempt else host)
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("no_proxy", None)
        else:
            os.environ.update(no_proxy=before)
