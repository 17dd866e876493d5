"""What stands in the place of a large value: a list of pieces, most of which are blobs in the store."""

import msgspec

#: msgpack never uses this byte, so no value that a user encodes can pass for a reference.
_MARK = b"\xc1"

#: Some bytes of the value, or a blob's id and how many of that blob's first bytes belong here.
Piece = bytes | tuple[bytes, int]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Piece]).decode


def is_reference(data: bytes) -> bool:
    return data.startswith(_MARK)


def reference_to(pieces: list[Piece]) -> bytes:
    return _MARK + _encode(pieces)


def pieces_of(data: bytes) -> list[Piece]:
    """A value that is not a reference is its own one piece."""
    return _decode(data[1:]) if is_reference(data) else [data]


def blobs_of(data: bytes | None) -> dict[bytes, int]:
    """The ids of the blobs that a value refers to, and how many bytes it needs of each."""
    if not (data and is_reference(data)):
        return {}
    return dict(piece for piece in pieces_of(data) if isinstance(piece, tuple))


def size_of(data: bytes) -> int:
    """The length of the value itself, whether or not this is a reference to it."""
    return sum(piece[1] if isinstance(piece, tuple) else len(piece) for piece in pieces_of(data))
