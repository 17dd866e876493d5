"""Checks on a cluster's address. Ray itself retries a wrong one for minutes, and fills the terminal."""

import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from h2.connection import H2Connection
from h2.events import RemoteSettingsChanged
from h2.exceptions import ProtocolError

from elenco.actors.errors import ClusterError
from elenco.cluster.runtime.engines.ray import internals

_CONNECT_TIMEOUT_SECONDS = 5


def require_joinable(address: str) -> str:
    """The host:port of a cluster that answers, and that this machine is a node of."""
    if address == "auto":
        try:
            address = internals.local_cluster_address()
        except ConnectionError:
            raise ClusterError(
                "address='auto' finds no Ray on this machine. Run `ray start`, or drop address= to use "
                "an embedded one."
            ) from None
    try:
        _probe(address)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"cannot reach a Ray cluster at {address}: {error}. Give address= the host:port that "
            "`ray start --head` printed, not that of the dashboard or of Ray Client."
        ) from None
    if not internals.runs_a_node():
        raise ClusterError(
            f"this machine is not a node of the Ray cluster at {address}. Run the program on one, "
            f"or first run `ray start --address={address}` here."
        )
    return address


def _probe(address: str) -> None:
    parts = urlsplit(f"//{address}")
    if "://" in address or not parts.port:
        raise ValueError("it is not host:port")
    with socket.create_connection(
        (parts.hostname, parts.port), timeout=_CONNECT_TIMEOUT_SECONDS
    ) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        if not _speaks_http2(connection):
            raise ValueError("what listens there is not Ray")


def _speaks_http2(connection: socket.socket) -> bool:
    """Ray's head is a gRPC server, so it completes an HTTP/2 handshake. Its dashboard does not."""
    http2 = H2Connection()
    http2.initiate_connection()
    connection.sendall(http2.data_to_send())
    with suppress(ProtocolError, ConnectionResetError):
        data = connection.recv(4096)
        with suppress(TimeoutError):  # another protocol's answer reads as the start of a long frame
            while data:
                if any(isinstance(event, RemoteSettingsChanged) for event in http2.receive_data(data)):
                    return True
                data = connection.recv(4096)
    return False
