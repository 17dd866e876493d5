"""The simulated model's process. It prints its URL, and serves on loopback until its input closes.

Input closes however the parent ends, so the server does not outlive even a SIGKILL.
"""

import asyncio
import resource
import sys
from contextlib import suppress

import msgspec
from aiohttp import web

from elenco.cluster.simulated import completions
from elenco.cluster.simulated.rules import decide

MAX_REQUEST_BYTES = 64 * 2**20
MAX_CONNECTIONS = 65_536


def application(latency: float) -> web.Application:
    """`latency` is the seconds before each reply begins."""

    async def complete(http: web.Request) -> web.StreamResponse:
        try:
            request = msgspec.json.decode(await http.read(), type=completions.Request)
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f"the simulated model takes a Chat Completions request: {error}."
            return web.json_response({"error": {"message": message}}, status=400)
        prompt = request.prompt()
        reply = decide(prompt)
        await asyncio.sleep(latency)
        if not request.stream:
            return web.json_response(completions.whole(prompt, reply))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # a cancelled run hangs up
            await response.prepare(http)
            for chunk in completions.chunks(prompt, reply):
                await response.write(b"data: %s\n\n" % msgspec.json.encode(chunk))
            await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", complete)
    return app


async def serve(latency: float) -> None:
    _allow_many_connections()
    runner = web.AppRunner(application(latency), handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
        await asyncio.to_thread(sys.stdin.buffer.read)
    finally:
        await runner.cleanup()


def _allow_many_connections() -> None:
    """Each call in flight is an open file, and a shell often allows only 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, MAX_CONNECTIONS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
