"""Each actor with its places and its counts, summed over its hosts."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from typing_extensions import TypedDict

from elenco.actors.protocol.wire import SPAWNED
from elenco.cluster.runtime.engines.engine import ActorInfo
from elenco.cluster.runtime.metrics.readings import Reading
from elenco.cluster.runtime.runtime import InspectableRuntime


class Place(TypedDict):
    """A process in which an actor runs."""

    pid: int
    node_id: str


class ActorView(TypedDict):
    """Counts run from the start of each host, so they fall when one goes."""

    path: str
    kind: str
    description: str
    places: list[Place]
    waiting: int
    working: int
    messages: int
    errors: int
    seconds: float
    wait_seconds: float


class TopologyView(TypedDict):
    """Every actor of the served topology, at one moment."""

    name: str
    time: float
    actors: list[ActorView]


class Topology:
    def __init__(self, runtime: InspectableRuntime) -> None:
        self._runtime = runtime

    async def view(self) -> TopologyView:
        """Read every process, and sum its counts by actor."""
        placed, readings = await asyncio.gather(self._runtime.actors(), self._runtime.engine.readings())
        now, actors = time.time(), await asyncio.to_thread(self._actors, placed, readings)
        return {"name": self._runtime.directory.root.name, "time": now, "actors": actors}

    @cached_property
    def _described(self) -> dict[str, tuple[str, str]]:
        actors = self._runtime.directory.actors
        return {path: (actor.sketch().kind, str(actor.description)) for path, actor in actors.items()}

    def _actors(self, placed: Sequence[ActorInfo], readings: Sequence[Reading]) -> list[ActorView]:
        places: defaultdict[str, list[Place]] = defaultdict(list)
        for each in placed:
            places[each.path].append({"pid": each.pid, "node_id": each.node_id})
        counts: Counter[tuple[str, str]] = Counter()
        seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        for reading in readings:
            for family in ("mailbox_depth", "mailbox_working", "messages_failed"):
                for (path,), number in reading.numbers.get(family, {}).items():
                    counts[path, family] += int(number)
            for family in ("message_seconds", "mailbox_wait_seconds"):
                for (path,), (*buckets, total) in reading.histograms.get(family, {}).items():
                    counts[path, family] += int(sum(buckets))
                    seconds[path, family] += total
        others = {each.path: ("state", "") for each in placed if each.kind == "state"}
        if SPAWNED in places or counts[SPAWNED, "mailbox_wait_seconds"]:
            others[SPAWNED] = "spawned", "Actors from outside the topology."
        return [
            {
                "path": path,
                "kind": kind,
                "description": description,
                "places": places[path],
                "waiting": counts[path, "mailbox_depth"],
                "working": counts[path, "mailbox_working"],
                "messages": counts[path, "message_seconds"],
                "errors": counts[path, "messages_failed"],
                "seconds": seconds[path, "message_seconds"],
                "wait_seconds": seconds[path, "mailbox_wait_seconds"],
            }
            for path, (kind, description) in (self._described | others).items()
        ]
