"""Requests to a gateway. None follows a redirect or a proxy, so the key goes only where it was meant to."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
import httpx2
import msgspec

from elenco.actors.errors import DefinitionError

KEY_VARIABLE = "ELENCO_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    """A gateway's base URL, and the key for it."""

    url: str
    key: str = field(default="", repr=False)

    @classmethod
    def of(cls, url: str, key: str) -> Self:
        """Check a URL and a key. Errors quote neither, since a key may have been put in the URL."""
        try:
            parts = urlsplit(url := url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[@?#\s]", url):
            fact = f"it must look like http://10.0.0.5:8000. A key goes in {KEY_VARIABLE}."
            raise DefinitionError(fact, place="--url")
        if not re.fullmatch(r"[\w.~+/=-]*", key := key.strip(), re.ASCII):
            fact = "it is not one key. Give one of the gateway's keys, without its tenant's name."
            raise DefinitionError(fact, place=KEY_VARIABLE)
        return cls(url.rstrip("/").removesuffix("/v1"), key)


class Rejected(Exception):
    """A gateway's error, or that of whatever stands in front of it."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            said = f": {msgspec.json.decode(body)['error']['message']}"
        except (ValueError, LookupError, TypeError):
            said = "."
        super().__init__(f"HTTP {status}{said}")
        self.status = status


#: What a request can raise. The last four come from an answer that is not a gateway's.
REQUEST_ERRORS = (
    Rejected,
    aiohttp.ClientError,
    TimeoutError,
    httpx2.SSEError,
    ValueError,
    LookupError,
    TypeError,
)


class Caller:
    """An HTTP client for one gateway. Any status from 300 up raises `Rejected`."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http = http
        self._url = url

    @asynccontextmanager
    async def request(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request, and yield the response with its body unread."""
        async with self._http.request(method, self._url + path, allow_redirects=False, **options) as response:
            if response.status >= 300:
                raise Rejected(response.status, await response.read())
            yield response

    async def read(self, method: str, path: str, **options: Any) -> bytes:
        """The body of the response."""
        async with self.request(method, path, **options) as response:
            return await response.read()

    async def json(self, method: str, path: str, **options: Any) -> Any:
        """The body of the response, decoded."""
        return msgspec.json.decode(await self.read(method, path, **options))

    async def events(self, method: str, path: str, **options: Any) -> AsyncIterator[str]:
        """The data of each server-sent event in the response."""
        async with self.request(method, path, **options) as response:
            if response.status == 204:
                return
            # aiohttp has no parser for server-sent events, so its body is handed to that of httpx2.
            body = httpx2.Response(
                response.status,
                headers={"Content-Type": response.content_type},
                content=response.content.iter_any(),
                request=httpx2.Request(method, path),
            )
            async for event in httpx2.EventSource(body, max_event_size=None):
                yield event.data


@asynccontextmanager
async def calling(endpoint: Endpoint) -> AsyncIterator[Caller]:
    """Open a client. It has no connection limit, since time in its queue would count as latency."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # or a load balancer could send every run to one gateway
        headers={"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {},
        timeout=aiohttp.ClientTimeout(),
    ) as http:
        yield Caller(http, endpoint.url)
