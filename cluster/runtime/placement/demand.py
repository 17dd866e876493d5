"""Turns host load and mailbox wait into how many CPUs and replicas there should be."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from elenco.actors.errors import DefinitionError, require_count, require_seconds
from elenco.cluster.runtime.metrics.readings import Reading
from elenco.cluster.runtime.placement.plans import Hostings, HostPlan

#: A count falls only while the load on what remains stays under this share of the target. That
#: hysteresis stops flapping.
SCALE_DOWN_LOAD_SHARE = 0.7
#: The share of its `concurrency` that a replica should have at work.
TARGET_OCCUPANCY = 0.8


@dataclass(frozen=True, kw_only=True)
class Autoscale:
    """Bounds and targets for a runtime that follows its load.

    Args:
        host_load: The share of a core that each host should use.
        mailbox_wait: The mean wait, in seconds, past which the number of busy hosts grows by 50%.
        up_after: The seconds for which more must have been needed.
        down_after: The seconds for which less must have been enough.
    """

    max_cpus: int
    min_cpus: int = 1
    host_load: float = 0.6
    mailbox_wait: float = 0.5
    up_after: float = 15
    down_after: float = 300

    def __post_init__(self) -> None:
        require_count("Autoscale", "min_cpus", self.min_cpus)
        require_count("Autoscale", "max_cpus", self.max_cpus, least=self.min_cpus)
        for option in ("mailbox_wait", "up_after", "down_after"):
            require_seconds("Autoscale", option, getattr(self, option) or 0)
        if not (isinstance(self.host_load, int | float) and 0 < self.host_load <= 1):
            raise DefinitionError(
                f"host_load={self.host_load!r} must be above 0, and 1 at most.", place="Autoscale"
            )


class Scaler:
    """Scales one count, of CPUs or of replicas, with a stabilisation window in each direction.

    It rises only to what every sample of the last `up_after` seconds needed. It falls only to the most
    that any sample of the last `down_after` seconds justified.
    """

    def __init__(self, policy: Autoscale, least: int, most: int, present: int) -> None:
        self.count = min(most, max(least, present))
        self._policy = policy
        self._bounds = least, most
        self._samples: deque[tuple[float, int, int]] = deque()  # when, needed, justified
        self._began = math.inf

    def observe(self, now: float, present: int, need: float, waiting: bool) -> None:
        """`need` is how many it would take to carry the load at the target."""
        needed, justified = math.ceil(need), math.ceil(need / SCALE_DOWN_LOAD_SHARE)
        # If idle hosts have a wait, its cause is elsewhere, and more of them would not help.
        if waiting and justified > present:
            needed = max(needed, math.ceil(1.5 * present))
        self._samples.append((now, needed, max(needed, justified)))
        self._began = min(self._began, now)
        up, down = self._policy.up_after, self._policy.down_after
        while self._samples[0][0] < now - max(up, down):
            self._samples.popleft()
        if now - self._began >= down:
            self.count = min(self.count, max(most for at, _, most in self._samples if at >= now - down))
        if now - self._began >= up:
            self.count = max(self.count, min(least for at, least, _ in self._samples if at >= now - up))
        self.count = min(self._bounds[1], max(self._bounds[0], self.count))


class _Sample(NamedTuple):
    hosts: int
    cores: float  # How many it would take to carry their load at the target.
    working: float
    waiting: bool


class Demand:
    """A scaler for the packed hosts, and one for each actor that has hosts of its own."""

    def __init__(
        self,
        policy: Autoscale,
        dedicated_actors: Hostings,
        shared: Iterable[str],
        hosts: Sequence[HostPlan],
        cpus: int,
    ) -> None:
        self.interval = min(5.0, policy.up_after / 3)
        self._policy = policy
        self._dedicated_actors = dedicated_actors
        self._shared = {(path,) for path in shared}
        self._packed = Scaler(policy, policy.min_cpus, policy.max_cpus, cpus)
        self._own = {
            path: Scaler(policy, each.replicas, each.max_replicas or each.replicas, len(_of(path, hosts)))
            for path, each in dedicated_actors.items()
        }
        self._last: tuple[float, dict[tuple[str, int], Reading]] = 0.0, {}

    @property
    def cpus(self) -> int:
        return self._packed.count

    @property
    def replicas(self) -> Mapping[str, int]:
        return {path: scaler.count for path, scaler in self._own.items()}

    def observe(self, now: float, hosts: Sequence[HostPlan], readings: Sequence[Reading]) -> None:
        (then, earlier), self._last = self._last, (now, {(each.host, each.pid): each for each in readings})
        pairs = {each.host: (old, each) for each in readings if (old := earlier.get((each.host, each.pid)))}

        def sample(members: list[HostPlan], mailboxes: set[tuple[str]]) -> _Sample | None:
            if not (heard := [pairs[host.name] for host in members if host.name in pairs]):
                return None
            scale = len(members) / len(heard)  # a host that is new or silent is taken to be like the rest
            cpu = sum(new.cpu_seconds - old.cpu_seconds for old, new in heard) / (now - then)
            working = sum(_total(new, "mailbox_working", mailboxes) for _, new in heard)
            waiting = _wait(heard, mailboxes) > self._policy.mailbox_wait
            return _Sample(len(members), scale * cpu / self._policy.host_load, scale * working, waiting)

        # Dedicated hosts that reserve nothing run on the packed hosts' cores, and so add to their load.
        borrowed = 0.0
        for path, scaler in self._own.items():
            if own := sample(_of(path, hosts), {(path,)}):
                places = own.working / self._dedicated_actors[path].concurrency / TARGET_OCCUPANCY
                scaler.observe(now, own.hosts, max(own.cores, places), own.waiting)
                borrowed += 0 if self._dedicated_actors[path].resources else own.cores
        if pool := sample([host for host in hosts if host.packed], self._shared):
            self._packed.observe(now, pool.hosts, pool.cores + borrowed, pool.waiting)


def _of(path: str, hosts: Sequence[HostPlan]) -> list[HostPlan]:
    return [host for host in hosts if not host.packed and host.mailboxes[0] == path]


def _total(reading: Reading, family: str, mailboxes: set[tuple[str]]) -> float:
    return sum(number for labels, number in reading.numbers.get(family, {}).items() if labels in mailboxes)


def _wait(pairs: Sequence[tuple[Reading, Reading]], mailboxes: set[tuple[str]]) -> float:
    """The mean wait between two readings. It is infinite if messages wait and none was taken."""
    taken = seconds = 0.0
    for old, new in pairs:
        for sign, reading in ((-1, old), (1, new)):
            for labels, (*counts, total) in reading.histograms.get("mailbox_wait_seconds", {}).items():
                if labels in mailboxes:
                    taken, seconds = taken + sign * sum(counts), seconds + sign * total
    if taken:
        return seconds / taken
    return math.inf if any(_total(new, "mailbox_depth", mailboxes) for _, new in pairs) else 0
