"""Frames on a stream of bytes: each is its length, and then that many bytes."""

import struct
from collections.abc import Iterator

_LENGTH = struct.Struct("!Q")


class FrameTooLarge(Exception):
    """The other end announced a frame over the reader's limit. The stream cannot be read further."""


def framed(frame: bytes) -> bytes:
    return _LENGTH.pack(len(frame)) + frame


class FrameReader:
    """Holds only the bytes that have arrived of one unfinished frame, whatever length was announced."""

    def __init__(self, max_frame_bytes: float) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The frames that these bytes complete. Take them all before feeding more."""
        if self._unfinished:
            self._unfinished += data
        stream = self._unfinished or data
        start, size = 0, len(stream)
        while (body := start + _LENGTH.size) <= size:
            (length,) = _LENGTH.unpack_from(stream, start)
            if length > self._max_frame_bytes:
                raise FrameTooLarge(f"a frame of {length} bytes is over the limit, {self._max_frame_bytes}")
            if body + length > size:
                break
            start = body + length
            yield data[body:start] if stream is data else bytes(memoryview(stream)[body:start])
        # A frame that is still growing stays where it is, or each chunk would copy all those before it.
        if start or stream is data:
            self._unfinished = bytearray(stream[start:])
