"""Serves a gateway with uvicorn, and stops it without cutting anyone off."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from elenco.actors.errors import DefinitionError
from elenco.cluster.serving.gateway.app import application
from elenco.cluster.serving.gateway.gateway import Gateway

BACKLOG = 4096
#: Longer than a load balancer's usual minute, or it would send a request as we close its connection.
KEEP_ALIVE_SECONDS = 75
#: How long callers whose wait was interrupted have to read that error.
FINAL_READ_SECONDS = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command has its own handlers


def bound(host: str, port: int) -> socket.socket:
    """Bind a socket without listening. Do so before the runtime starts, so a wrong address fails at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise _unusable(host, port, error) from None
    return listener


def _unusable(host: str, port: int, error: Exception) -> DefinitionError:
    return DefinitionError(f"cannot listen on {host}:{port}: {error}. Choose another --host or --port.")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Serving:
    """A running uvicorn server for a gateway."""

    def __init__(self, gateway: Gateway, listener: socket.socket) -> None:
        self._gateway = gateway
        config = uvicorn.Config(
            application(gateway),
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        self.server = _Server(config)
        self.task = asyncio.create_task(self.server.serve([listener]))

    async def drain(self, seconds: float) -> None:
        """Take no more connections, and wait this long at most for the requests in hand."""
        self._gateway.draining = self.server.should_exit = True
        await asyncio.wait([self.task], timeout=seconds)

    async def stop(self) -> None:
        """Answer all who still wait with an error, give them a moment to read it, and close."""
        self._gateway.interrupt_waits()
        await self.drain(FINAL_READ_SECONDS)
        for connection in list(self.server.server_state.connections):  # only stalled readers remain
            connection.transport.abort()
        await self.task


@asynccontextmanager
async def serving(gateway: Gateway, listener: socket.socket) -> AsyncIterator[Serving]:
    """Serve on a bound socket meanwhile. It yields once requests are accepted."""
    try:
        listener.listen(BACKLOG)  # until now, another program could bind the same port
    except OSError as error:
        host, port = listener.getsockname()[:2]
        raise _unusable(host, port, error) from None
    with gateway.meter.watching_loop():
        service = Serving(gateway, listener)
        try:
            while not (service.server.started or service.task.done()):
                await asyncio.sleep(0.01)
            yield service
        finally:
            await service.stop()
