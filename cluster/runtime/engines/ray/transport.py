"""Links on a Ray cluster. Ray tells a peer where a shard listens, and the frames travel on a socket."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import ray

from elenco.actors.errors import ClusterError, DefinitionError
from elenco.actors.protocol import sockets
from elenco.actors.protocol.channel import Accept, Channel, Receiver
from elenco.actors.protocol.tls import Credentials
from elenco.cluster.runtime.engines.ray.calls import find, outcome
from elenco.cluster.runtime.tuning import allow_many_connections

#: How long one attempt to connect waits for Ray to say where the shard is.
LOOKUP_SECONDS = 5.0
#: A process with more links than this raises its limit on open files, which may be as low as 256.
FEW_LINKS = 16

_TLS_FILES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")


def listen(accept: Accept) -> sockets.Listener:
    """Listen on this node's address, which on the embedded Ray is loopback."""
    allow_many_connections()
    return sockets.Listener(accept, ray.util.get_node_ip_address(), _credentials(), _allowed_ports())


def transports(runtime: str, shards: Collection[str]) -> list["RayTransport"]:
    """Each finds its shard when it first connects, so they all do that at once."""
    if len(shards) > FEW_LINKS:
        allow_many_connections()
    credentials = _credentials()
    return [RayTransport(runtime, shard, credentials) for shard in shards]


class RayTransport:
    def __init__(self, runtime: str, shard: str, credentials: Credentials | None) -> None:
        self._runtime = runtime
        self._shard = shard
        self._credentials = credentials
        # The last one known. It is kept through failures, since a shard may be up while Ray's head is not.
        self._endpoint: sockets.Endpoint | None = None
        self._process: Any = None
        self._unanswered: Any = None

    async def connect(self, receiver: Receiver) -> Channel:
        if known := self._endpoint:
            try:
                return await sockets.connect(known, receiver, self._credentials)
            except ClusterError:
                if await self._look_up() == known:
                    raise
        return await sockets.connect(self._endpoint or await self._look_up(), receiver, self._credentials)

    async def _look_up(self) -> sockets.Endpoint:
        if not ray.is_initialized():  # Any call would start a new Ray.
            raise ClusterError("this process has left Ray. Open the runtime again.", place=self._shard)
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                self._process = self._process or await asyncio.to_thread(find, self._runtime, self._shard)
                # Ray holds calls to a process that is starting, so a later attempt waits for the same call.
                self._unanswered = self._unanswered or self._process.endpoint.remote()
                endpoint: sockets.Endpoint = await outcome(self._unanswered, self._shard)
        except TimeoutError:
            raise ClusterError(
                f"Ray did not reach it within {LOOKUP_SECONDS:g} s. See `ray status`.", place=self._shard
            ) from None
        except Exception as error:
            self._process = self._unanswered = None  # A shard that was moved is a new actor of the same name.
            if isinstance(error, ClusterError):
                raise
            reason = "Ray has no such actor" if isinstance(error, ValueError) else error
            raise ClusterError(f"it is out of reach: {reason}", place=self._shard) from None
        self._endpoint, self._unanswered = endpoint, None
        return endpoint


def _credentials() -> Credentials | None:
    """Ray's own certificates, if it uses TLS. As in Ray, a node's one certificate serves both ends."""
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        return None
    try:
        return Credentials(*(os.environ[name] for name in _TLS_FILES))
    except (KeyError, OSError, ValueError) as error:
        raise DefinitionError(
            f"RAY_USE_TLS is set, but its certificates cannot be loaded: {error!r}. "
            f"Point {', '.join(_TLS_FILES)} at PEM files."
        ) from None


def _allowed_ports() -> Sequence[int]:
    if not (text := os.environ.get("ELENCO_LINK_PORTS")):
        return [0]  # The system chooses.
    found = re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", text)
    if not found or not 0 < int(found[1]) <= int(found[2]) < 2**16:
        raise DefinitionError(f"ELENCO_LINK_PORTS={text} is not a range of ports. Write it as 20000-20099.")
    return range(int(found[1]), int(found[2]) + 1)
