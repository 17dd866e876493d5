"""A mutual challenge and response, by which both ends show that they have the listener's secret.

    peer  -> shard   GREETING, the peer's nonce, a signature of that nonce
    shard -> peer    the shard's nonce, a signature of both nonces
    peer  -> shard   another signature of both nonces

The secret is never sent, and a shard sends nothing to a stranger. Each message has a fixed size and is
read from the bare socket, so a stranger can make the shard neither buffer nor parse anything.
"""

import asyncio
import hmac
import secrets
import socket

#: The last character is the version of the handshake and the framing.
GREETING = b"elenco/1"
NONCE_BYTES = 32
SIGNATURE_BYTES = 32


class HandshakeFailed(ConnectionError):
    """The other end left, or is not who it should be."""


async def greet(sock: socket.socket, secret: bytes) -> None:
    """The peer's whole part."""
    loop, ours = asyncio.get_running_loop(), secrets.token_bytes(NONCE_BYTES)
    await loop.sock_sendall(sock, GREETING + ours + _sign(secret, b"hello", ours))
    nonces = ours + await receive_exactly(sock, NONCE_BYTES)
    await _verify(sock, _sign(secret, b"shard", nonces))
    await loop.sock_sendall(sock, _sign(secret, b"peer", nonces))


async def receive_greeting(sock: socket.socket, secret: bytes) -> bytes:
    """The shard's first part, which returns the peer's nonce. An eavesdropper could replay this much."""
    loop, expected = asyncio.get_running_loop(), GREETING
    while expected:
        data = await loop.sock_recv(sock, len(expected))
        if not data or not expected.startswith(data):
            raise HandshakeFailed("the other end is not a link")
        expected = expected[len(data) :]
    theirs = await receive_exactly(sock, NONCE_BYTES)
    await _verify(sock, _sign(secret, b"hello", theirs))
    return theirs


async def challenge(sock: socket.socket, secret: bytes, theirs: bytes) -> None:
    """The shard's second part, which no replay passes."""
    ours = secrets.token_bytes(NONCE_BYTES)
    await asyncio.get_running_loop().sock_sendall(sock, ours + _sign(secret, b"shard", theirs + ours))
    await _verify(sock, _sign(secret, b"peer", theirs + ours))


async def receive_exactly(sock: socket.socket, size: int) -> bytes:
    loop, received = asyncio.get_running_loop(), b""
    while len(received) < size:
        if not (data := await loop.sock_recv(sock, size - len(received))):
            raise HandshakeFailed("the other end closed the connection during the handshake")
        received += data
    return received


async def _verify(sock: socket.socket, signature: bytes) -> None:
    if not hmac.compare_digest(await receive_exactly(sock, SIGNATURE_BYTES), signature):
        raise HandshakeFailed("the other end does not have the link's secret")


def _sign(secret: bytes, role: bytes, nonces: bytes) -> bytes:
    """The role keeps one message's signature from being reflected as another's."""
    return hmac.digest(secret, GREETING + role + b":" + nonces, "sha256")
