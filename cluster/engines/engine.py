"""What a runtime needs from whatever runs its hosts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from elenco.actors.protocol.link import Transport
from elenco.actors.protocol.shards import Shard
from elenco.cluster.metrics.readings import Reading


@dataclass(frozen=True)
class ActorInfo:
    """One replica of an actor, or the state actor, and where it runs."""

    path: str
    kind: Literal["actor", "state"]
    pid: int
    node_id: str


Placement = Literal["auto", "dedicated", "packed"]

STATE = "(state)"


def state_name(shard: Shard) -> str:
    return f"{STATE}#{shard.number + 1}" if shard.of > 1 else STATE


class Engine(Protocol):
    async def start(self) -> Sequence[Transport]:
        """Start the state actors and the hosts, and return the way to each state actor."""

    async def settle(self, seconds: float) -> None:
        """Have the hosts start no more steps, and wait this long at most for those in flight."""

    async def stop(self) -> None:
        """Stop whatever `start` started, however far it got."""

    async def actors(self) -> list[ActorInfo]: ...

    async def readings(self) -> list[Reading]:
        """The metrics of each process that answers promptly."""

    async def crash(self, host: str) -> None:
        """Kill the process that a reading names, and let it be restarted."""
