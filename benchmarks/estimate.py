"""The arithmetic that sizes a cluster from the costs measured on one machine."""

from typing import NamedTuple

NODES = 100
NODE_CPUS = 4
HOSTS = NODES * NODE_CPUS  # packed, so one for each CPU
MAX_SHARDS = 1_024


class Costs(NamedTuple):
    """CPU is in seconds of one core. Those of a session leave out what is used with no load."""

    shard_rate: float  # the sessions a second that the measured shard served
    host: float  # this and the next six are for one session
    shard: float
    caller: float
    ray: float
    postgresql: float
    commits: float
    wal_bytes: float
    idle_node: float  # this and the rest are for each second
    idle_host: float
    idle_shard: float
    idle_link: float  # at each of its two ends
    idle_postgresql: float  # for each shard, as is the next
    idle_commits: float


class Server(NamedTuple):
    """What the PostgreSQL server is assumed to sustain."""

    cores: float
    commits: float  # a second
    wal_bytes: float  # a second


class Estimate(NamedTuple):
    shards: int
    ceilings: dict[str, float]  # sessions a second, by what runs out

    @property
    def limit(self) -> str:
        return min(self.ceilings, key=self.ceilings.__getitem__)

    @property
    def rate(self) -> float:
        return self.ceilings[self.limit]


def idle_cores(costs: Costs, shards: int) -> float:
    links = HOSTS * shards
    return (
        NODES * costs.idle_node
        + HOSTS * costs.idle_host
        + shards * costs.idle_shard
        + 2 * links * costs.idle_link
    )


def with_shards(costs: Costs, server: Server, shards: int) -> Estimate:
    spare_shard_core = 1 - costs.idle_shard - HOSTS * costs.idle_link
    supply_and_cost = {
        "the nodes' cores": (
            HOSTS - idle_cores(costs, shards),
            costs.host + costs.shard + costs.caller + costs.ray,
        ),
        "each shard's core": (shards * spare_shard_core, costs.shard),
        "PostgreSQL's cores": (server.cores - shards * costs.idle_postgresql, costs.postgresql),
        "PostgreSQL's commits": (server.commits - shards * costs.idle_commits, costs.commits),
        "PostgreSQL's WAL": (server.wal_bytes, costs.wal_bytes),
    }
    ceilings = {name: max(0, supply) / cost for name, (supply, cost) in supply_and_cost.items() if cost > 0}
    # Costs hold only at the rate that they were measured at, so no shard is counted on for more.
    return Estimate(shards, ceilings | {"the shards, at the measured rate": shards * costs.shard_rate})


def best(costs: Costs, server: Server) -> Estimate:
    """With the fewest shards that give the highest rate."""
    return max((with_shards(costs, server, n) for n in range(1, MAX_SHARDS + 1)), key=lambda each: each.rate)
