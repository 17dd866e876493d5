"""What a runtime needs from whatever runs its hosts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from prometheus_client import Metric

from elenco.actors.protocol.link import Transport


@dataclass(frozen=True)
class ActorInfo:
    """One replica of an actor, or the state actor, and where it runs."""

    path: str
    kind: Literal["actor", "state"]
    pid: int
    node_id: str


STATE = "(state)"


class Engine(Protocol):
    async def start(self) -> Transport:
        """Start the state actor and the hosts, and return the way to the state actor."""

    async def stop(self) -> None:
        """Stop whatever `start` started, however far it got."""

    async def actors(self) -> list[ActorInfo]: ...

    async def metrics(self) -> Iterable[Metric]: ...
