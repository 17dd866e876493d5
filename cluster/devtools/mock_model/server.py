"""The simulated model's HTTP server.

Run as a module, it prints its URL and serves on loopback until its input closes. Input closes however
the parent ends, so the server does not outlive even a SIGKILL.
"""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
import psutil
import uvloop
from aiohttp import web
from fastapi.sse import format_sse_event

from elenco.actors.errors import DefinitionError
from elenco.cluster.devtools.mock_model import completions
from elenco.cluster.devtools.mock_model.profile import Profile
from elenco.cluster.devtools.mock_model.provider import FAILURE, Provider, Stats
from elenco.cluster.devtools.mock_model.rules import decide
from elenco.cluster.runtime.tuning import allow_many_connections

MAX_REQUEST_BYTES = 64 * 2**20
#: Tokens that fall due closer together than this are sent in one write.
_WRITE_INTERVAL_SECONDS = 0.02

_decode = msgspec.json.Decoder(completions.Request).decode
_encode = msgspec.json.Encoder().encode


class _Handlers:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._provider = Provider(profile)
        self._stats = Stats(profile)

    async def stats(self, _: web.Request) -> web.Response:
        self._stats.cpu_seconds = time.process_time()
        self._stats.memory_bytes = psutil.Process().memory_info().rss
        return _json(self._stats)

    async def complete(self, http: web.Request) -> web.StreamResponse:
        body, began, stats = await http.read(), time.monotonic(), self._stats
        try:
            request = _decode(body)
            prompt = request.prompt()
            reply, reason = request.shaped(decide(prompt, self._profile))
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:  # odd schemas
            return _error(400, f"the simulated model takes a Chat Completions request: {error}.")
        usage = completions.usage(prompt, reply)
        admission = self._provider.admit(body, usage["total_tokens"], began)
        stats.requests += 1
        if admission.retry_after:
            stats.rate_limited += 1
            refusal = _error(429, "the simulated quota is used up.", "rate_limit_exceeded")
            refusal.headers["Retry-After"] = str(math.ceil(admission.retry_after))
            return refusal
        if admission.fails:
            stats.failed += 1
            return _error(500, f"{FAILURE}.", "server_error")

        first = began + admission.first_token
        last = first + self._profile.writing(usage["completion_tokens"])
        if request.stream:
            response = await _stream(http, list(completions.chunks(reply, reason, usage)), first, last)
        else:
            await _until(last)
            response = _json(completions.whole(reply, reason, usage))
        stats.answered += 1
        stats.planned_seconds += last - began
        stats.late_seconds += max(0, time.monotonic() - last)
        return response


async def _stream(
    http: web.Request, chunks: list[dict[str, Any]], first: float, last: float
) -> web.StreamResponse:
    payloads = [*(_encode(chunk).decode() for chunk in chunks), "[DONE]"]
    events = [format_sse_event(data_str=payload) for payload in payloads]
    writes = min(len(events), 1 + math.ceil((last - first) / _WRITE_INTERVAL_SECONDS))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):  # a cancelled run hangs up
        for number in range(writes):
            await _until(first + (last - first) * number / max(1, writes - 1))
            await response.prepare(http)
            start, end = (len(events) * each // writes for each in (number, number + 1))
            await response.write(b"".join(events[start:end]))
    return response


async def _until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        await asyncio.sleep(seconds)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(value), status=status, content_type="application/json")


def _error(status: int, message: str, code: str = "invalid_request") -> web.Response:
    return _json({"error": {"message": message, "code": code}}, status)


@asynccontextmanager
async def serving(profile: Profile, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """The base URL of a server in this process."""
    allow_many_connections()
    handlers, app = _Handlers(profile), web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", handlers.complete)
    app.router.add_get("/v1/stats", handlers.stats)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except (OSError, UnicodeError) as error:
            raise DefinitionError(
                f"cannot listen on {host}:{port}: {error}. Choose another --host or --port."
            ) from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


async def _serve_parent(profile: Profile) -> None:
    async with serving(profile) as url:
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    uvloop.run(_serve_parent(msgspec.json.decode(sys.argv[1], type=Profile)))
