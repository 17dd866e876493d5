"""A peer's connection to the state actor.

Each direction keeps one call in flight, and what queued meanwhile goes as one batch. So messages stay
in order, and the cost of a call is shared by as many messages as the load provides.
"""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

import msgspec

from elenco.actors.errors import ClusterError, ElencoError, StoreError
from elenco.actors.protocol import wire

#: How long a message that nobody waits for may wait for company.
LINGER = 0.02
#: The gap between pulls. Work that has just arrived goes before the next call, and batches grow.
PULL_REST = 0.002
#: The longest gap between pushes when more has queued during one.
LONGEST_PUSH_REST = 0.02
#: How long the state actor may be out of reach before the peer is told.
UNREACHABLE_AFTER_SECONDS = 30.0
#: A host's calls are not given to another within this long of the state actor hearing from it.
LEASE_VALID_SECONDS = 1.5
BATCH_MESSAGES = 2000
BATCH_BYTES = 8 * 2**20

T = TypeVar("T")
_Outgoing = tuple[bytes, asyncio.Future[wire.Response] | None]
log = logging.getLogger("elenco")
encode = msgspec.msgpack.Encoder().encode
_responses = msgspec.msgpack.Decoder(list[wire.Response])
_notices = msgspec.msgpack.Decoder(list[wire.Notice])


class Transport(Protocol):
    """Calls to the state actor. One that raises ClusterError or StoreError may or may not have run."""

    async def push(self, batch: bytes) -> bytes:
        """Apply requests, and return their responses once they are committed."""

    async def pull(self, connection: str, cursor: int) -> bytes | None:
        """Wait for the notices past `cursor`. None means that the connection is not known."""


class Peer(Protocol):
    def greeting(self, connection: str) -> wire.Hello: ...

    def connected(self) -> None:
        """Notices may have been lost before now, so ask again for whatever is awaited."""

    def notice(self, notice: wire.Notice) -> None: ...

    def unreachable(self, error: ElencoError) -> None: ...


class Link:
    """With `withdraws`, a request that no one waits for any more is not sent, or not sent again."""

    def __init__(self, transport: Transport, peer: Peer, *, withdraws: bool = False) -> None:
        self.connection = ""
        self._withdraws = withdraws
        self._transport = transport
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Outgoing] = deque()
        self._batch: list[_Outgoing] = []
        self._due = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._lease_ends = 0.0

    def open(self) -> None:
        self._tasks = [asyncio.create_task(self._push()), asyncio.create_task(self._pull())]

    async def close(self, *, seconds: float = 2) -> None:
        """Stop, after giving what is queued a last chance to reach the store."""
        self._due.set()
        drained = asyncio.create_task(self._drained.wait())
        await asyncio.wait([drained], timeout=seconds)
        for task in (*self._tasks, drained):
            task.cancel()
        await asyncio.wait([*self._tasks, drained])

    def holds_lease(self) -> bool:
        """Whether the state actor has known this connection so lately that it must still be valid."""
        return self._loop.time() < self._lease_ends

    def in_flight(self) -> "set[asyncio.Future[wire.Response] | None]":
        """The requests that have been sent and not answered, and so may have been carried out."""
        return {future for _, future in self._batch}

    def send(self, request: wire.Request, *, urgent: bool = True) -> None:
        self._enqueue(request, None, urgent)

    def request(self, request: wire.Request) -> "asyncio.Future[wire.Response]":
        """The future is done when this request, and so everything sent before it, is committed."""
        future = self._loop.create_future()
        self._enqueue(request, future, True)
        return future

    def _enqueue(
        self, request: wire.Request, future: "asyncio.Future[wire.Response] | None", urgent: bool
    ) -> None:
        self._queue.append((encode(request), future))
        self._drained.clear()
        if urgent:
            self._due.set()
        elif self._timer is None:
            self._timer = self._loop.call_later(LINGER, self._due.set)

    async def _push(self) -> None:
        while await self._due.wait():
            if self._timer:
                self._timer.cancel()
            self._timer = None
            size = 0
            while self._queue and len(self._batch) < BATCH_MESSAGES and size < BATCH_BYTES:
                self._batch.append(outgoing := self._queue.popleft())
                size += len(outgoing[0])
            if emptied := not self._queue:
                self._due.clear()
            began = self._loop.time()
            await self._persist(self._send_batch)
            if not self._queue:
                self._drained.set()
            elif emptied and self._due.is_set():
                # A steady trickle would otherwise spend the CPU on calls of one message each.
                await asyncio.sleep(min(5 * (self._loop.time() - began), LONGEST_PUSH_REST))

    async def _send_batch(self) -> None:
        self._batch = self._still_wanted(self._batch)
        if self._batch:
            requests = [msgspec.Raw(data) for data, _ in self._batch]
            answer = await self._transport.push(encode((wire.VERSION, requests)))
            for (_, future), response in zip(self._batch, _responses.decode(answer), strict=True):
                if future and not future.done():
                    future.set_result(response)
            self._batch = []

    def _still_wanted(self, requests: Iterable[_Outgoing]) -> list[_Outgoing]:
        return [each for each in requests if not (self._withdraws and each[1] and each[1].done())]

    async def _pull(self) -> None:
        while True:
            self.connection = uuid.uuid4().hex
            welcome = await self.request(self._peer.greeting(self.connection))
            assert isinstance(welcome, wire.Welcome)
            self._peer.connected()
            cursor, sent = welcome.cursor, self._loop.time()
            while (batch := await self._persist(self._transport.pull, self.connection, cursor)) is not None:
                for notice in _notices.decode(batch):
                    cursor += 1
                    self._peer.notice(notice)
                self._lease_ends, sent = sent + LEASE_VALID_SECONDS, self._loop.time()
                await asyncio.sleep(PULL_REST)

    async def _persist(self, call: Callable[..., Awaitable[T]], *arguments: object) -> T:
        began, delay = self._loop.time(), 0.02
        while True:
            try:
                return await call(*arguments)
            except (ClusterError, StoreError) as error:
                log.debug("the state actor did not answer: %s", error)
                if self._loop.time() - began > UNREACHABLE_AFTER_SECONDS:
                    self._peer.unreachable(error)
                    self._queue = deque(self._still_wanted(self._queue))
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.25)
