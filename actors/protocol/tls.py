"""Mutual TLS for a link.

This drives `ssl.SSLObject` itself. The event loop's TLS transport keeps 256 KiB for each connection, and
its buffers never shrink from the size of the largest frame.
"""

import asyncio
import socket
import ssl
from contextlib import suppress
from pathlib import Path

from elenco.actors.protocol.handshake import HandshakeFailed, receive_exactly

#: The most that a TLS record holds. OpenSSL is given no more at once, so its buffers stay this small.
RECORD_BYTES = 2**14
_RECORD_HEADER_BYTES = 5


class Credentials:
    """A node's certificate and key, and the authority that has signed those of all nodes, from PEM files."""

    def __init__(self, certificate: str, key: str, authority: str) -> None:
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.num_tickets = 0
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.client.check_hostname = (
            False  # A peer is told the very certificate to expect, which is stricter.
        )
        for context in (self.server, self.client):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_cert_chain(certificate, key, password="")  # Without one, OpenSSL would prompt.
            context.load_verify_locations(authority)
        chain = Path(certificate).read_text(errors="replace")
        first = chain[chain.index(ssl.PEM_HEADER) : chain.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER
        #: This node's own certificate, in DER.
        self.certificate = ssl.PEM_cert_to_DER_cert(first)


class TlsSession:
    """One end's encryption. After the handshake it does no I/O."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server_side)

    async def handshake(self, sock: socket.socket, expected_certificate: bytes | None = None) -> None:
        """Reads one record at a time, so that what follows the handshake stays in the socket."""
        loop = asyncio.get_running_loop()
        while not self._advance_handshake():
            await loop.sock_sendall(sock, self._outgoing.read())
            header = await receive_exactly(sock, _RECORD_HEADER_BYTES)
            self._incoming.write(header + await receive_exactly(sock, int.from_bytes(header[-2:])))
        if expected_certificate not in (None, self._tls.getpeercert(binary_form=True)):
            raise HandshakeFailed("the other end has another certificate than the shard's")
        await loop.sock_sendall(sock, self._outgoing.read())

    def encrypt(self, data: bytes) -> bytes:
        view, records = memoryview(data), []
        for start in range(0, len(data), RECORD_BYTES):
            self._tls.write(view[start : start + RECORD_BYTES])
            records.append(self._outgoing.read())
        return b"".join(records)

    def decrypt(self, data: bytes) -> bytes:
        """What the records that are now whole contain. Raises `ssl.SSLError` if one was tampered with."""
        view, parts = memoryview(data), []
        for start in range(0, len(data), RECORD_BYTES):
            self._incoming.write(view[start : start + RECORD_BYTES])
            with suppress(ssl.SSLWantReadError):
                while self._incoming.pending:
                    if not (part := self._tls.read(RECORD_BYTES)):
                        raise ssl.SSLError("the other end has ended the TLS session")
                    parts.append(part)
        return b"".join(parts)

    def _advance_handshake(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True
