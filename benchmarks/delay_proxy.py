"""A TCP proxy on loopback that adds time to each round trip, as distance does.

Its argument is the server's port, and it prints its own. Each line of its input sets the delay in
milliseconds, and is echoed. It ends when its input does.
"""

import asyncio
import selectors
import sys
from collections import deque
from typing import Any

delay_seconds = 0.0


class Side(asyncio.Protocol):
    """Passes on at once what its socket receives."""

    transport: asyncio.Transport
    other: "Side"

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.other.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.other.transport.close()


class ClientSide(Side):
    """Holds what it receives. Each piece has its own timer, so pieces overlap as they do on a wire."""

    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._held: deque[bytes] = deque()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        self._held.append(data)
        asyncio.get_running_loop().call_later(delay_seconds, self._pass_oldest)

    def connection_lost(self, error: Exception | None) -> None:
        if hasattr(self, "other"):
            asyncio.get_running_loop().call_later(delay_seconds, self._close_server)

    async def _connect(self) -> None:
        server = Side()
        server.other = self
        try:
            await asyncio.get_running_loop().create_connection(lambda: server, "127.0.0.1", self._server_port)
        except OSError:
            self.transport.close()
        else:
            self.other = server
            self.transport.resume_reading()

    def _pass_oldest(self) -> None:
        if self._held:
            self.other.transport.write(self._held.popleft())

    def _close_server(self) -> None:
        while self._held:
            self._pass_oldest()
        self.other.transport.close()


async def main(server_port: int) -> None:
    global delay_seconds
    listener = await asyncio.get_running_loop().create_server(lambda: ClientSide(server_port), "127.0.0.1", 0)
    print(listener.sockets[0].getsockname()[1], flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        delay_seconds = float(line) / 1000
        print(line, end="", flush=True)
    listener.close()


if __name__ == "__main__":
    # epoll and uvloop round a timer to whole milliseconds, and select does not.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(main(int(sys.argv[1])))
