"""One request through the openai SDK."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiohttp
import httpx2
import openai

from elenco.actors.errors import ModelUnavailable
from elenco.actors.models.model import Attempt
from elenco.actors.models.providers.api import Exchange
from elenco.actors.models.providers.failures import failure

_CONNECT_SECONDS = 5
#: How long a finished stream has to end, so that its connection can be used again.
_LINGER = 0.25
_KEPT = {"Accept", "Content-Type", "User-Agent"}


async def post(
    url: str, headers: Mapping[str, str], body: dict[str, Any], exchange: Exchange, attempt: Attempt
) -> None:
    """Send the body, and give the exchange its whole reply."""
    client = await attempt.ctx.resource((__name__, url), partial(_client, url))
    # The SDK's own headers come from this host's environment, and are not for every server.
    unwanted = dict.fromkeys(["Authorization", *client.default_headers.keys() - _KEPT], openai.omit)
    try:
        # A raw post keeps the SDK's transport and errors, and skips its costly typed models.
        response = await client.post(
            url,
            body=body,
            cast_to=httpx2.Response,
            stream=attempt.streaming,
            options={"headers": {**unwanted, **headers}, "security": {"bearer_auth": True}},
        )
        await _read(response, exchange, attempt)
    except openai.APIStatusError as error:
        raise failure(error.body or error.message, error.status_code, error.response.headers) from None
    except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
        reason = str(error.__cause__ or error)
        raise ModelUnavailable(
            f"cannot be reached ({reason}). Check base_url=, the server and any proxy."
        ) from None


def _client(url: str) -> openai.AsyncOpenAI:
    # The default transport scans its whole pool for each request. Mailboxes bound the connections.
    http = openai.DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),
        follow_redirects=False,  # or another host could be sent a key
    )
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return openai.AsyncOpenAI(
        base_url=url, api_key="unused", http_client=http, max_retries=0, timeout=timeout
    )


async def _read(response: httpx2.Response, exchange: Exchange, attempt: Attempt) -> None:
    try:
        if "text/event-stream" in response.headers.get("content-type", ""):
            await _listen(response, exchange, attempt)
        else:
            exchange.add(await response.aread())
            if not exchange.finished:
                raise exchange.not_understood("it holds no reply")
            if attempt.streaming:
                attempt.write(exchange.message().content)
    finally:
        await response.aclose()


async def _listen(response: httpx2.Response, exchange: Exchange, attempt: Attempt) -> None:
    try:
        async with asyncio.timeout(None) as patience:
            async for event in httpx2.EventSource(response):
                if event.data and not exchange.over:
                    attempt.write(exchange.add(event.data))
                    if exchange.over:
                        patience.reschedule(asyncio.get_running_loop().time() + _LINGER)
    except (TimeoutError, httpx2.HTTPError, aiohttp.ClientError):
        if not exchange.over:
            raise
    if not exchange.finished:
        raise ModelUnavailable("broke off before its reply was complete.")
