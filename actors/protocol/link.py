"""A peer's link to one shard: a connection that is kept open, and opened again whenever it is lost.

Requests that are made together leave as one frame. Each is kept until it is answered, and is sent again,
in order, on the next connection.
"""

import asyncio
import contextvars
import itertools
import logging
import math
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import msgspec

from elenco.actors.errors import BadValue, ClusterError, ElencoError
from elenco.actors.protocol import wire
from elenco.actors.protocol.channel import MAX_REQUEST_FRAME_BYTES, Channel, Transport

#: How long the state actor may be out of reach before the peer is told.
UNREACHABLE_AFTER_SECONDS = 30.0
#: A host's calls are not given to another within this long of the state actor hearing from it.
LEASE_VALID_SECONDS = 1.5
#: The longest that an idle link is silent. Its shard may ask for less.
HEARTBEAT_SECONDS = 2.5
#: A connection on which nothing arrives for this long is given up, since its shard may have moved.
SILENCE_SECONDS = 10.0
#: Past either of these in unanswered requests, the rest wait here. That bounds the shard's queue.
WINDOW_REQUESTS = 4000
WINDOW_BYTES = 8 * 2**20

ONE_VERSION = "Install one version of Elenco on every node."

log = logging.getLogger("elenco")
encode = msgspec.msgpack.Encoder().encode
_decode_update = msgspec.msgpack.Decoder(wire.Update).decode


class Peer(Protocol):
    def greeting(self, peer: str, generation: int) -> wire.Hello: ...

    def connected(self) -> None:
        """Notices may have been lost before now, so ask again for whatever is awaited."""

    def notice(self, notice: wire.Notice) -> None: ...

    def unreachable(self, error: ElencoError) -> None: ...


@dataclass(slots=True)
class _Outgoing:
    request: wire.Request
    data: msgspec.Raw
    future: "asyncio.Future[wire.Response] | None"
    sent_at: float | None = None  # the last time, if ever


class _Connection:
    """Receives for a link until it ends, and then no more, whatever its transport still delivers."""

    channel: Channel

    def __init__(self, on_update: Callable[[wire.Update], None]) -> None:
        self.ended: asyncio.Future[ElencoError] = asyncio.get_running_loop().create_future()
        self.welcomed = False
        self.heartbeat_seconds = HEARTBEAT_SECONDS
        self.silent_seconds = 0.0
        self.has_sent = False  # since the last heartbeat was due
        self._on_update = on_update

    def frame_received(self, frame: bytes) -> None:
        if self.ended.done():
            return
        self.silent_seconds = 0.0
        try:
            update = _decode_update(frame)
        except msgspec.DecodeError as error:
            self.end(ClusterError(f"its answer cannot be read ({error}). {ONE_VERSION}", place="(state)"))
            return
        try:
            self._on_update(update)
        except Exception as error:  # The rest of the frame is lost, which only a new connection makes good.
            self.end(_unexpected(error))
        if update.failure:
            self.end(update.failure.error())

    def connection_lost(self) -> None:
        self.end(ClusterError("it is out of reach: the connection was lost.", place="(state)"))

    def end(self, reason: ElencoError) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)


def _unexpected(error: Exception) -> ClusterError:
    """Log an error of our own, unless it only repeats the last, and word it for those who wait."""
    fact = f"the link to it failed: {type(error).__name__}: {error!s:.200}."
    _log_once(fact)
    return ClusterError(f"{fact} The log has the traceback.", place="(state)")


@lru_cache(1)
def _log_once(fact: str) -> None:
    log.exception("(state): %s It connects again.", fact)


class Link:
    """With `withdraws`, a request that no one waits for any more is not sent, or not sent again."""

    def __init__(self, transport: Transport, peer: Peer, *, withdraws: bool = False) -> None:
        self._id = uuid.uuid4().hex
        self._withdraws = withdraws
        self._transport = transport
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._queue: deque[_Outgoing] = deque()
        self._sent: dict[int, _Outgoing] = {}  # on this connection, and not answered
        self._sent_bytes = 0
        self._connection: _Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._flush_is_due = False
        self._linger: asyncio.TimerHandle | None = None
        # Even a cancelled timer keeps its context alive, and a sender's context holds its whole message.
        self._linger_context = contextvars.copy_context()
        self._linger_ends = math.inf
        self._heartbeat: asyncio.TimerHandle | None = None
        self._lease_ends = 0.0
        self._failing_since: float | None = None

    def open(self) -> None:
        self._task = asyncio.create_task(self._stay_connected())

    async def close(self, *, seconds: float = 2) -> None:
        """Stop, after giving what is queued a last chance to reach the store."""
        if self._task is None:
            return
        try:
            if any(self._connection or not isinstance(each, wire.OnConnection) for each in self.unanswered()):
                await asyncio.wait_for(self.request(wire.Sync()), seconds)
        except TimeoutError:
            pass
        finally:
            self._task.cancel()
        await asyncio.wait([self._task])

    @property
    def is_open(self) -> bool:
        return self._task is not None and not (self._task.done() or self._task.cancelling())

    def holds_lease(self) -> bool:
        """Whether the state actor has known this connection so lately that it must still be valid."""
        return self._loop.time() < self._lease_ends

    def unanswered(self) -> Iterator[wire.Request]:
        return (each.request for each in (*self._sent.values(), *self._queue))

    def in_flight(self) -> "set[asyncio.Future[wire.Response] | None]":
        """The requests that have been sent and not answered, and so may have been carried out."""
        return {each.future for each in (*self._sent.values(), *self._queue) if each.sent_at is not None}

    def send(self, request: wire.Request, *, within: float = 0) -> None:
        """The request may wait that many seconds, so that it can share a frame and a commit."""
        self._enqueue(request, None, within)

    def request(self, request: wire.Request) -> "asyncio.Future[wire.Response]":
        """Unless it only reads, the future is done when it, and so everything before it, is committed."""
        future = self._loop.create_future()
        self._enqueue(request, future, 0)
        return future

    # Sending

    def _enqueue(
        self, request: wire.Request, future: "asyncio.Future[wire.Response] | None", within: float
    ) -> None:
        if len(data := encode(request)) > MAX_REQUEST_FRAME_BYTES - 2 * WINDOW_BYTES:
            raise BadValue(
                f"a message takes {len(data):,} bytes with its history. Pass on fewer or smaller turns."
            )
        self._queue.append(_Outgoing(request, msgspec.Raw(data), future))
        if self._flush_is_due:
            return
        if not within:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)
        elif (due := self._loop.time() + within) < self._linger_ends:
            if self._linger:
                self._linger.cancel()
            self._linger = self._loop.call_later(within, self._flush, context=self._linger_context)
            self._linger_ends = due

    def _flush(self) -> None:
        self._flush_is_due = False
        if self._linger:
            self._linger.cancel()
            self._linger, self._linger_ends = None, math.inf
        connection = self._connection
        if connection and connection.welcomed and not connection.ended.done():
            self._transmit(connection, self._take_what_fits())

    def _take_what_fits(self) -> Iterator[_Outgoing]:
        while self._queue and not self._window_is_full():
            if self._is_wanted(outgoing := self._queue.popleft()):
                yield outgoing

    def _transmit(self, connection: _Connection, requests: Iterator[_Outgoing]) -> None:
        now, frame, awaited = self._loop.time(), [], False
        for outgoing in requests:
            outgoing.sent_at = now
            self._sent[number := next(self._numbers)] = outgoing
            self._sent_bytes += len(outgoing.data)
            frame.append((number, outgoing.data))
            awaited = awaited or outgoing.future is not None or isinstance(outgoing.request, wire.Hello)
        if frame:
            connection.has_sent = True
            holds_much = len(self._sent) > WINDOW_REQUESTS / 8 or self._sent_bytes > WINDOW_BYTES / 8
            connection.channel.send(encode((wire.VERSION, awaited or holds_much, frame)))

    def _send_at_once(self, connection: _Connection, request: wire.Hello | wire.Ping) -> None:
        self._transmit(connection, iter([_Outgoing(request, msgspec.Raw(encode(request)), None)]))

    def _window_is_full(self) -> bool:
        return len(self._sent) >= WINDOW_REQUESTS or self._sent_bytes >= WINDOW_BYTES

    def _is_wanted(self, outgoing: _Outgoing) -> bool:
        return not (self._withdraws and outgoing.future and outgoing.future.done())

    # Receiving

    def _take_update(self, update: wire.Update) -> None:
        was_full = self._window_is_full()
        for number, response in update.responses:
            outgoing = self._sent.pop(number)
            self._sent_bytes -= len(outgoing.data)
            if isinstance(outgoing.request, wire.FromCall):  # only these have the shard check its own epoch
                self._lease_ends = (outgoing.sent_at or 0) + LEASE_VALID_SECONDS
            if isinstance(response, wire.Welcome):
                self._welcomed(response)
            elif not isinstance(outgoing.request, wire.Ping | wire.Query):
                self._failing_since = None
            if outgoing.future and not outgoing.future.done():
                outgoing.future.set_result(response)
        for notice in update.notices:
            self._peer.notice(notice)
        if was_full:
            self._flush()
        if not (self._sent or self._queue):
            self._failing_since = None

    def _welcomed(self, welcome: wire.Welcome) -> None:
        assert self._connection is not None
        self._connection.welcomed = True
        self._connection.heartbeat_seconds = welcome.heartbeat_seconds
        self._schedule_heartbeat(self._connection)
        self._peer.connected()
        self._flush()

    # Staying connected

    async def _stay_connected(self) -> None:
        delay = 0.0
        for generation in itertools.count():
            try:
                error = await self._use_a_connection(generation)
            except Exception as unexpected:  # If this task ended, every request would wait for ever.
                error = _unexpected(unexpected)
            log.debug("the state actor did not answer: %s", error)
            if self._failing_since is None:
                self._failing_since, delay = self._loop.time(), 0.01
            if self._loop.time() - self._failing_since >= UNREACHABLE_AFTER_SECONDS:
                self._loop.call_soon(self._give_up_waiting, error)
            await asyncio.sleep(delay := min(2 * delay, 0.25))

    def _give_up_waiting(self, error: ElencoError) -> None:
        self._peer.unreachable(error)
        self._queue = deque(filter(self._is_wanted, self._queue))

    async def _use_a_connection(self, generation: int) -> ElencoError:
        """Return why it ended, or could not begin."""
        connection = _Connection(self._take_update)
        try:
            connection.channel = await self._transport.connect(connection)
        except ClusterError as error:
            return error
        self._connection = connection
        try:
            self._drop_what_was_for_other_connections()
            self._send_at_once(connection, self._peer.greeting(self._id, generation))
            self._schedule_heartbeat(connection)
            return await connection.ended
        finally:
            connection.channel.close()
            if self._heartbeat:
                self._heartbeat.cancel()
            again = (
                each for each in self._sent.values() if not isinstance(each.request, wire.Hello | wire.Ping)
            )
            self._queue.extendleft(reversed(list(again)))
            self._connection, self._sent, self._sent_bytes, self._lease_ends = None, {}, 0, 0.0

    def _drop_what_was_for_other_connections(self) -> None:
        queued, self._queue = self._queue, deque()
        for outgoing in queued:
            if not isinstance(outgoing.request, wire.OnConnection):
                self._queue.append(outgoing)
            elif outgoing.future and not outgoing.future.done():
                outgoing.future.set_result(None)

    def _schedule_heartbeat(self, connection: _Connection) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        self._heartbeat = self._loop.call_later(connection.heartbeat_seconds, self._beat, connection)

    def _beat(self, connection: _Connection) -> None:
        """Silence is counted in beats, so that a stall of this process is not taken for the shard's."""
        if connection.silent_seconds >= SILENCE_SECONDS:
            fact = f"it is out of reach: it was silent for {SILENCE_SECONDS:g} s."
            connection.end(ClusterError(fact, place="(state)"))
            return
        if connection.silent_seconds or not connection.has_sent:
            self._send_at_once(connection, wire.Ping())
        connection.has_sent = False
        connection.silent_seconds += connection.heartbeat_seconds
        self._schedule_heartbeat(connection)
