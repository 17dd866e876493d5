"""A two-way connection that carries whole frames in order, and the one that stays inside a process."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Protocol

#: The largest frame that a shard takes from a peer. A peer takes frames of any size from its shard.
MAX_REQUEST_FRAME_BYTES = 2**30


class Channel(Protocol):
    """One end of a connection. Neither method blocks, raises or calls a receiver before it returns."""

    def send(self, frame: bytes) -> None:
        """Queue a frame. If the connection has ended, the frame is dropped."""

    def close(self) -> None:
        """End the connection after the frames that are queued. This end receives no more frames."""


class Receiver(Protocol):
    """What listens at one end of a connection."""

    def frame_received(self, frame: bytes) -> None:
        """The other end sent this frame."""

    def connection_lost(self) -> None:
        """The connection has ended, whichever end closed it. This is called once, and last."""


#: A shard's way to take a new connection.
Accept = Callable[[Channel], Receiver]


class Transport(Protocol):
    """A peer's way to one shard."""

    async def connect(self, receiver: Receiver) -> Channel:
        """Open a connection. If that raises `ClusterError`, the receiver is never called."""


class InProcessTransport:
    """Reaches a shard that runs on the same event loop."""

    def __init__(self, accept: Accept) -> None:
        self._accept = accept

    async def connect(self, receiver: Receiver) -> Channel:
        ours, theirs = _End(), _End()
        ours.other, theirs.other = theirs, ours
        ours.receiver, theirs.receiver = receiver, self._accept(theirs)
        return ours


class _End:
    other: "_End"
    receiver: Receiver

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # As with a socket, a receiver must not see the context variables of whoever sent the frame.
        self._context = contextvars.copy_context()
        self._open = True

    def send(self, frame: bytes) -> None:
        if self._open:
            self._loop.call_soon(self.other._receive, frame, context=self._context)

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.call_soon(self.receiver.connection_lost, context=self._context)
            self._loop.call_soon(self.other.close, context=self._context)

    def _receive(self, frame: bytes) -> None:
        if self._open:
            self.receiver.frame_received(frame)
