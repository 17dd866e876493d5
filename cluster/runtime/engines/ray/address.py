"""Checks on a cluster's address. Ray itself retries a wrong one for minutes, and fills the terminal."""

import os
import socket
from urllib.parse import urlsplit

from ray._private import services

from elenco.actors.errors import ClusterError

_SECONDS = 5
# Ray speaks gRPC. An HTTP/2 server answers this greeting with a frame whose fourth byte says SETTINGS.
_SETTINGS = b"\x04"
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS + bytes(5)


def require_joinable(address: str) -> str:
    """The host:port of a cluster that answers, and that this machine is a node of."""
    if address == "auto":
        try:
            address = services.get_ray_address_from_environment(address, None)
        except ConnectionError:
            raise ClusterError(
                "address='auto' finds no Ray on this machine. Run `ray start`, or drop address= to use "
                "an embedded one."
            ) from None
    try:
        _greet(address)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"cannot reach a Ray cluster at {address}: {error}. Give address= the host:port that "
            "`ray start --head` printed, not that of the dashboard or of Ray Client."
        ) from None
    if not services.find_node_ids():
        raise ClusterError(
            f"this machine is not a node of the Ray cluster at {address}. Run the program on one, "
            f"or first run `ray start --address={address}` here."
        )
    return address


def _greet(address: str) -> None:
    parts = urlsplit(f"//{address}")
    if "://" in address or not parts.port:
        raise ValueError("it is not host:port")
    with socket.create_connection((parts.hostname, parts.port), timeout=_SECONDS) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        connection.sendall(_GREETING)
        with connection.makefile("rb") as answer:
            if answer.read(4)[3:] != _SETTINGS:
                raise ValueError("what listens there is not Ray")
