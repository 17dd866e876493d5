"""One request through the openai SDK's HTTP client, which knows of proxies and certificates.

The layers above that client would double a call's cost, and their retries and types are not used here.
"""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import aiohttp
import httpx2
import openai
from pydantic_core import to_json

from elenco.actors.errors import ModelError, ModelUnavailable
from elenco.actors.models.model import Attempt
from elenco.actors.models.providers.api import Exchange
from elenco.actors.models.providers.failures import failure

_CONNECT_SECONDS = 5
#: How long a finished stream has to end, so that its connection can be used again.
_LINGER_SECONDS = 0.25
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "Content-Type": "application/json",
    "User-Agent": f"AsyncOpenAI/Python {openai.__version__}",
}
_parsed = lru_cache(256)(httpx2.URL)


async def post(
    url: str, headers: Mapping[str, str], body: dict[str, Any], exchange: Exchange, attempt: Attempt
) -> None:
    """Send the body, and give the exchange its whole reply."""
    client = await attempt.ctx.resource((__name__, url), _client)
    content = to_json(body, inf_nan_mode="null")
    request = httpx2.Request("POST", _parsed(url), headers={**_HEADERS, **headers}, content=content)
    try:
        await _read(await client.send(request, stream=True), exchange, attempt)
    except (httpx2.HTTPError, aiohttp.ClientError, UnicodeEncodeError) as error:  # an odd status line
        reason = str(error) or type(error).__name__
        raise ModelUnavailable(
            f"cannot be reached ({reason}). Check base_url=, the server and any proxy."
        ) from None


def _client() -> httpx2.AsyncClient:
    # The default transport scans its whole pool for each request. Mailboxes bound the connections.
    return openai.DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        follow_redirects=False,  # or another host could be sent a key
    )


async def _read(response: httpx2.Response, exchange: Exchange, attempt: Attempt) -> None:
    try:
        if not response.is_success:
            await response.aread()
            raise _error_of(response)
        if "text/event-stream" in response.headers.get("content-type", ""):
            await _read_stream(response, exchange, attempt)
        else:
            exchange.add(await response.aread())
            if not exchange.finished:
                raise exchange.not_understood("it holds no reply")
            if attempt.streaming:
                attempt.write(exchange.message().content)
    finally:
        await response.aclose()


def _error_of(response: httpx2.Response) -> ModelError:
    try:
        body = response.json()
    except ValueError:
        body = response.text.strip()
    return failure(body or response.reason_phrase, response.status_code, response.headers)


async def _read_stream(response: httpx2.Response, exchange: Exchange, attempt: Attempt) -> None:
    try:
        async with asyncio.timeout(None) as deadline:
            async for event in httpx2.EventSource(response):
                if event.data and not exchange.over:
                    attempt.write(exchange.add(event.data))
                    if exchange.over:
                        deadline.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
    except (TimeoutError, httpx2.HTTPError, aiohttp.ClientError):
        if not exchange.over:
            raise
    if not exchange.finished:
        raise ModelUnavailable("broke off before its reply was complete.")
