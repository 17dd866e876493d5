"""Channels on TCP: a shard listens, and peers that have its secret connect."""

import asyncio
import contextvars
import errno
import logging
import math
import secrets
import socket
import ssl
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self, cast

from elenco.actors.errors import ClusterError
from elenco.actors.protocol import handshake
from elenco.actors.protocol.channel import MAX_REQUEST_FRAME_BYTES, Accept, Channel, Receiver
from elenco.actors.protocol.forks import keep_from_children
from elenco.actors.protocol.frames import FrameReader, FrameTooLarge, framed
from elenco.actors.protocol.tls import Credentials, TlsSession

#: How long either end allows for connecting and the handshake.
HANDSHAKE_SECONDS = 5.0
#: The most connections that a listener keeps in the handshake. One more closes an old one.
MAX_HANDSHAKES = 1_024
#: Connections accepted in one pass of the event loop. It is far below `MAX_HANDSHAKES`, so that even in
#: a flood a peer's greeting is read before its connection is old.
ACCEPTS_PER_PASS = 32
#: How long a listener rests when the process is out of file descriptors or memory.
ACCEPT_RETRY_SECONDS = 0.1
#: Connections that wait in the kernel while the shard is busy. The system may allow fewer.
BACKLOG = 4_096
#: How long the other end has, after `close`, to read the frames that were queued.
LINGER_SECONDS = 10.0

log = logging.getLogger("elenco")


@dataclass(frozen=True)
class Endpoint:
    """All that a peer needs to reach a listener."""

    host: str
    port: int
    secret: bytes = field(repr=False)
    #: The listener's certificate, if it uses TLS.
    certificate: bytes | None = field(default=None, repr=False)


async def connect(endpoint: Endpoint, receiver: Receiver, credentials: Credentials | None = None) -> Channel:
    """Open a channel. If that raises `ClusterError`, the receiver is never called."""
    address = f"port {endpoint.port} of {endpoint.host}"
    if (endpoint.certificate is None) != (credentials is None):
        raise ClusterError(f"only one end of the link to {address} uses TLS. Set up all nodes alike.")
    tls = TlsSession(credentials.client) if credentials else None
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            sock = await _connected_socket(endpoint, tls)
        channel = await _SocketChannel.on(sock, tls, math.inf)
    except OSError as error:
        reason = str(error) or f"no answer within {HANDSHAKE_SECONDS:g} s"
        raise ClusterError(
            f"cannot connect to {address}: {reason}. If its process is up, check the firewall."
        ) from None
    channel.deliver_to(receiver)
    return channel


async def _connected_socket(endpoint: Endpoint, tls: TlsSession | None) -> socket.socket:
    sock = socket.socket(_family(endpoint.host))
    try:
        _prepare(sock)
        await asyncio.get_running_loop().sock_connect(sock, (endpoint.host, endpoint.port))
        await handshake.greet(sock, endpoint.secret)
        if tls:
            await tls.handshake(sock, endpoint.certificate)
    except BaseException:
        sock.close()
        raise
    return sock


class Listener:
    """Gives `accept` each connection that passes the handshake. It takes the first free one of `ports`."""

    def __init__(
        self, accept: Accept, host: str, credentials: Credentials | None = None, ports: Sequence[int] = (0,)
    ) -> None:
        self._accept = accept
        self._credentials = credentials
        self._loop = asyncio.get_running_loop()
        self._socket = _listening_socket(host, ports)
        self.endpoint = Endpoint(
            host,
            self._socket.getsockname()[1],
            secrets.token_bytes(32),
            credentials.certificate if credentials else None,
        )
        # Handshakes, oldest first. Those that have shown a signed greeting are kept apart, so that a
        # flood of strangers displaces only strangers.
        self._strangers: dict[socket.socket, asyncio.Task[None]] = {}
        self._greeted: dict[socket.socket, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._listen()

    def close(self) -> None:
        """Take no more connections. The channels that were accepted stay open."""
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        for task in self._tasks:
            task.cancel()

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._take_connections)

    def _take_connections(self) -> None:
        for _ in range(ACCEPTS_PER_PASS):
            try:
                sock, _ = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.debug("port %d cannot take a connection: %s", self.endpoint.port, error)
                for _ in range(min(ACCEPTS_PER_PASS, len(self._strangers))):
                    self._evict(self._strangers)
                self._loop.remove_reader(self._socket.fileno())
                self._loop.call_later(ACCEPT_RETRY_SECONDS, self._listen)
                return
            if len(self._strangers) + len(self._greeted) >= MAX_HANDSHAKES:
                self._evict(max(self._strangers, self._greeted, key=len))
            task = self._strangers[sock] = self._loop.create_task(self._admit(sock))
            self._tasks.add(task)
            task.add_done_callback(partial(self._forget, sock))

    def _evict(self, handshakes: dict[socket.socket, asyncio.Task[None]]) -> None:
        handshakes.pop(next(iter(handshakes))).cancel()

    async def _admit(self, sock: socket.socket) -> None:
        try:
            tls = await self._authenticate(sock)
            del self._greeted[sock]
            # The event loop gets the descriptor for its own, so `_forget` will not close it.
            sock = socket.socket(fileno=sock.detach())
            channel = await _SocketChannel.on(sock, tls, MAX_REQUEST_FRAME_BYTES)
        except OSError as error:
            log.debug("port %d refuses a connection: %r", self.endpoint.port, error)
            return
        try:
            channel.deliver_to(self._accept(channel))
        except BaseException:
            channel.close()
            raise

    async def _authenticate(self, sock: socket.socket) -> TlsSession | None:
        _prepare(sock)
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            nonce = await handshake.receive_greeting(sock, self.endpoint.secret)
            self._greeted[sock] = self._strangers.pop(sock)
            await handshake.challenge(sock, self.endpoint.secret, nonce)
            if self._credentials is None:
                return None
            tls = TlsSession(self._credentials.server)
            await tls.handshake(sock)
            return tls

    def _forget(self, sock: socket.socket, task: asyncio.Task[None]) -> None:
        """This is not a `finally` in the task, since a task that is cancelled early never starts."""
        self._tasks.discard(task)
        self._strangers.pop(sock, None)
        self._greeted.pop(sock, None)
        sock.close()


class _SocketChannel(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, sock: socket.socket, tls: TlsSession | None, max_frame_bytes: float) -> None:
        self._socket = sock
        self._tls = tls
        self._reader = FrameReader(max_frame_bytes)
        self._loop = asyncio.get_running_loop()
        # A receiver must not see the context variables of whoever closes the channel.
        self._context = contextvars.copy_context()
        self._receiver: Receiver | None = None
        self._early = b""  # What arrived before there was a receiver.
        self._closed = False
        self._lost = False
        self._linger: asyncio.TimerHandle | None = None

    @classmethod
    async def on(cls, sock: socket.socket, tls: TlsSession | None, max_frame_bytes: float) -> Self:
        """From here on the event loop closes the socket, also if this is cancelled."""
        keep_from_children(sock)
        channel = cls(sock, tls, max_frame_bytes)
        await channel._loop.create_connection(lambda: channel, sock=sock)
        return channel

    def deliver_to(self, receiver: Receiver) -> None:
        """The receiver is first called after its owner has had the chance to store the channel."""
        self._loop.call_soon(self._attach, receiver)

    def send(self, frame: bytes) -> None:
        if not self._closed and not self._transport.is_closing():
            self._transport.write(self._tls.encrypt(framed(frame)) if self._tls else framed(frame))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._loop.call_soon(self._report_end, context=self._context)
        if not self._transport.is_closing():
            # Closing a socket that has unread data resets the connection, which can destroy the frames
            # that we sent last. So we only stop writing, and discard what comes until the other end closes.
            self._linger = self._loop.call_later(LINGER_SECONDS, self._reset)
            with suppress(OSError):
                self._transport.write_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._closed:
            return
        if self._receiver is None:
            self._early += data
            return
        try:
            for frame in self._reader.feed(self._tls.decrypt(data) if self._tls else data):
                self._receiver.frame_received(frame)
                if self._closed:
                    return
        except (FrameTooLarge, ssl.SSLError) as error:
            log.warning("a link is closed, since its other end broke the protocol: %s", error)
            self._reset()
        except Exception:
            log.exception("a link is closed, since a frame could not be handled")
            self._reset()

    def eof_received(self) -> None:
        self._transport.abort()  # The other end reads no more frames, so those that are queued can go.

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        if self._linger:
            self._linger.cancel()
        self._report_end()

    def _attach(self, receiver: Receiver) -> None:
        self._receiver = receiver
        early, self._early = self._early, b""
        self.data_received(early)
        if self._lost or self._closed:
            self._report_end()

    def _report_end(self) -> None:
        if (receiver := self._receiver) is not None:
            self._closed, self._receiver = True, None
            self._reader = FrameReader(0)  # Whoever still holds the channel need not hold half a frame.
            receiver.connection_lost()

    def _reset(self) -> None:
        """Drop what is unsent, in the kernel too."""
        self._closed = True
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()


def _listening_socket(host: str, ports: Sequence[int]) -> socket.socket:
    for port in ports:
        try:
            sock = socket.create_server((host, port), family=_family(host), backlog=BACKLOG)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
            raise ClusterError(f"cannot listen on {host}: {error}. Check the node's address.") from None
        sock.setblocking(False)
        keep_from_children(sock)
        return sock
    raise ClusterError(f"ports {ports[0]} to {ports[-1]} of {host} are all in use. Allow more of them.")


def _prepare(sock: socket.socket) -> None:
    keep_from_children(sock)
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
