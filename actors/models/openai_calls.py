"""One model call through the openai SDK, with retries."""

import asyncio
import itertools
import random
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
import httpx2
import openai

from elenco.actors.errors import ModelError
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.text import TextStream
from elenco.actors.models.chat import Message
from elenco.actors.models.completions import Assembly, describe
from elenco.actors.models.openai import Endpoint, OpenAIModel

MAX_WAIT = 60.0
_CONNECT_SECONDS = 5
_BILLING = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded")
_REMEDIES = {
    401: "Check the API key.",
    403: "Check the key's permissions.",
    404: "Check the name and base_url=.",
}


class _Transient(ModelError):
    wait: float | None = None


async def complete(
    ctx: Context, model: OpenAIModel, endpoint: Endpoint, body: dict[str, Any], stream: TextStream | None
) -> Message:
    client = await ctx.resource(endpoint, partial(_client, endpoint))
    for retries in itertools.count():
        try:
            assembly = await _attempt(client, body, stream, model.timeout)
            ctx.spend(**assembly.usage)
            message = assembly.message()
            if not (message.content or message.tool_calls):
                raise _Transient("gave an empty reply. Check that it supports tools, or try another.")
            return message
        except ModelError as error:
            if stream:
                stream.discard()
            if not isinstance(error, _Transient) or retries >= model.max_retries:
                raise ModelError(
                    f"model {model.name!r} at {endpoint.url} {endpoint.conceal(error.message)}"
                ) from None
            await asyncio.sleep(min(MAX_WAIT, (error.wait or 0.25 * 2**retries) * random.uniform(1, 1.5)))
    raise AssertionError


def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    # The default transport scans its whole pool for each request. Mailboxes bound the connections.
    http = openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0, keepalive_expiry=15))
    return openai.AsyncOpenAI(
        base_url=endpoint.url,
        api_key=endpoint.key or "none",
        http_client=http,
        max_retries=0,
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
    )


async def _attempt(
    client: openai.AsyncOpenAI, body: dict[str, Any], stream: TextStream | None, seconds: float
) -> Assembly:
    try:
        async with asyncio.timeout(seconds):
            assembly = await _read(client, body, stream)
    except openai.APIStatusError as error:
        raise _refusal(error) from None
    except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
        reason = str(error.__cause__ or error)
        raise _Transient(
            f"cannot be reached ({reason}). Check base_url=, the server and any proxy."
        ) from None
    except TimeoutError:
        raise _Transient(f"gave no reply within {seconds} s. Raise timeout= if it needs longer.") from None
    if not assembly.finished:
        raise _Transient("broke off before its reply was complete.")
    return assembly


async def _read(client: openai.AsyncOpenAI, body: dict[str, Any], stream: TextStream | None) -> Assembly:
    # A raw post keeps the SDK's authentication and errors, and skips its costly typed models.
    response = await client.post(
        "/chat/completions",
        body=body,
        cast_to=httpx2.Response,
        stream=stream is not None,
        options={"security": {"bearer_auth": True}},
    )
    assembly = Assembly()
    if stream is None:
        assembly.add(response.content)
        if not assembly.finished:
            raise ModelError("sent JSON that is not a chat completion. Check base_url=.")
        return assembly
    try:
        async for event in httpx2.EventSource(response):
            if event.data and (text := assembly.add(event.data)):
                stream.write(text)
    finally:
        await response.aclose()
    return assembly


def _refusal(error: openai.APIStatusError) -> ModelError:
    status = error.status_code
    message = (
        f"answered {status}: {describe(error.body or error.message)} {_REMEDIES.get(status, '')}".strip()
    )
    if (status not in (408, 409, 429) and status < 500) or str(error.code).endswith(_BILLING):
        return ModelError(message)
    transient = _Transient(message)
    for header, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        with suppress(KeyError, ValueError):
            transient.wait = max(0.0, float(error.response.headers[header]) * unit)
    return transient
