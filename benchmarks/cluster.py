"""Measure what sets the size of a cluster, and estimate 100 nodes from it. README.md has the method."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any, NamedTuple

import estimate
import harness
import report
from checks import BenchmarkError
from cluster_meter import ROLES, Usage
from cluster_trials import HELD_SESSIONS, IN_FLIGHT, LATER_SESSIONS
from report import Rows, spread

from elenco.cluster.runtime.tuning import allow_many_connections

Section = tuple[str, Rows]  # a title and its table
FEW_HOSTS = 2
RATE_TOLERANCE = 0.1


class Paced(NamedTuple):
    hosts: int
    idle: Usage
    loaded: dict[float, list[Usage]]  # each round, by the rate offered


def hosts(url: str, options: argparse.Namespace) -> Iterator[Section]:
    """A shard's cost with few hosts and with many, and the estimate that follows from the many."""
    rates = list(dict.fromkeys(options.rates))
    few, many = _paced(url, FEW_HOSTS, rates[:1], options), _paced(url, options.hosts, rates, options)
    where = f"PostgreSQL {options.delay_ms:g} ms away" if options.store == "postgresql" else "SQLite"
    loaded = {
        f"{each.hosts} hosts, {rate:g} a second": rounds
        for each in (few, many)
        for rate, rounds in each.loaded.items()
    }
    yield f"One shard at a steady rate, on {where}. CPU is in ms a session, with idle time", _costs(loaded)

    pairs = zip(many.loaded[rates[0]], few.loaded[rates[0]], strict=True)
    ratios = [a.cpu_ms("shard") / b.cpu_ms("shard") for a, b in pairs if b.cores["shard"]]
    label = f"With {many.hosts} hosts to that with {few.hosts}, at {rates[0]:g} sessions a second"
    yield "A shard's CPU per session", [["Measure", "Ratio"], [label, spread(ratios, 2)]]

    idle = [
        [str(each.hosts), *(f"{100 * each.idle.cores[role]:.2f}" for role in ROLES)] for each in (few, many)
    ]
    yield "With no load, in % of a core", [["Hosts", *ROLES], *idle]
    if options.store == "postgresql":
        yield _estimate(few, many, options)


def distance(url: str, options: argparse.Namespace) -> Iterator[Section]:
    found = _trial("saturated", url, FEW_HOSTS, options.seconds, options.rounds, options.delay_ms)
    near, far = ([Usage(*each) for each in found[name]] for name in ("near", "far"))
    labels = [f"A round trip of {found['round_trip_ms'][name]:.2f} ms" for name in ("near", "far")]
    title = f"One shard with full batches: {IN_FLIGHT} in flight on PostgreSQL. CPU is in ms a session"
    yield title, _costs({f"{labels[0]}, none added": near, f"{labels[1]}, {options.delay_ms:g} added": far})
    ratios = [a.sessions / b.sessions for a, b in zip(far, near, strict=True)]
    label = f"With PostgreSQL {options.delay_ms:g} ms away, to that next door"
    yield "One shard's throughput", [["Measure", "Ratio"], [label, spread(ratios, 2)]]


def node(url: str, options: argparse.Namespace) -> Iterator[Section]:
    kills = _trial("node_loss", url, options.rounds)
    heading = [
        "Kills",
        f"Seconds until {HELD_SESSIONS} held and {LATER_SESSIONS} new sessions have all ended",
    ]
    row = [str(len(kills)), spread((each["seconds"] for each in kills), 2)]
    cut = spread((each["cut"] for each in kills), 0)
    yield "A node of packed hosts is killed", [[*heading, "Model calls cut off"], [*row, cut]]


def readme(url: str, options: argparse.Namespace) -> Iterator[Section]:
    runs = [_trial("readme", url) for _ in range(options.rounds)]
    stages = {
        "ray": "Until Ray is up",
        "answer": "From then to the answer",
        "close": "Closing, before it prints",
    }
    row = [spread((run[stage] for run in runs), 2) for stage in stages]
    yield "The README's example, in seconds", [list(stages.values()), row]


def _trial(name: str, *arguments: object) -> Any:
    return harness.trial("cluster_trials", name, *arguments)


def _paced(url: str, count: int, rates: Sequence[float], options: argparse.Namespace) -> Paced:
    found = _trial(
        "paced", url, options.store, count, rates, options.seconds, options.rounds, options.delay_ms
    )
    loaded = [[Usage(*each) for each in rounds] for rounds in found["loaded"]]
    return Paced(count, Usage(*found["idle"]), dict(zip(rates, loaded, strict=True)))


def _costs(loaded: dict[str, list[Usage]]) -> Rows:
    return [["Load", "Sessions a second", *ROLES, "Frames each", "Commits each", "WAL KB each"]] + [
        [
            label,
            spread((each.sessions for each in rounds), 0),
            *(spread((each.cpu_ms(role) for each in rounds), 2) for role in ROLES),
            spread((each.frames_per_session for each in rounds if each.frames_per_session), 1),
            spread((each.commits / each.sessions for each in rounds if each.commits), 2),
            spread((each.wal_bytes / each.sessions / 1e3 for each in rounds if each.wal_bytes), 1),
        ]
        for label, rounds in loaded.items()
    ]


def costs_of(few: Paced, many: Paced, rate: float) -> estimate.Costs:
    rounds, idle = many.loaded[rate], many.idle
    sessions = mean(each.sessions for each in rounds)
    link = max(0, idle.cores["shard"] - few.idle.cores["shard"]) / (many.hosts - few.hosts)
    cpu = {
        role: max(0, mean(each.cores[role] for each in rounds) - idle.cores[role]) / sessions
        for role in ROLES
    }
    return estimate.Costs(
        shard_rate=min(rate, sessions),
        host=cpu["hosts"],
        shard=cpu["shard"],
        caller=cpu["caller"],
        ray=cpu["ray"],
        postgresql=cpu["postgresql"],
        commits=max(0, mean(each.commits for each in rounds) - idle.commits) / sessions,
        wal_bytes=mean(each.wal_bytes for each in rounds) / sessions,
        idle_node=few.idle.cores["ray"],
        idle_host=idle.cores["hosts"] / many.hosts,
        idle_shard=few.idle.cores["shard"],
        idle_link=link,
        idle_postgresql=idle.cores["postgresql"],
        idle_commits=idle.commits,
    )


def _estimate(few: Paced, many: Paced, options: argparse.Namespace) -> Section:
    server = estimate.Server(options.server_cores, options.server_commits, 1e6 * options.server_wal_mb)
    columns = {}
    for rate in many.loaded:
        costs = costs_of(few, many, rate)
        label = f"From a shard at {rate:g} a second"
        if any(abs(each.sessions / rate - 1) > RATE_TOLERANCE for each in many.loaded[rate]):
            label += ", which was not steady"  # a backlog fills batches, so these costs may be too low
        columns[label] = _arithmetic(costs, estimate.best(costs, server))
    names = dict.fromkeys(name for column in columns.values() for name in column)
    title = (
        f"{estimate.NODES} nodes of {estimate.NODE_CPUS} CPUs: an estimate. PostgreSQL is assumed to have "
        f"{server.cores:g} cores, and to sustain {server.commits:,.0f} commits and "
        f"{options.server_wal_mb:g} MB of WAL a second"
    )
    return title, [
        ["", *columns],
        *([name, *(each.get(name, "-") for each in columns.values())] for name in names),
    ]


def _arithmetic(costs: estimate.Costs, found: estimate.Estimate) -> dict[str, str]:
    rate, shards = found.rate, found.shards
    session = costs.host, costs.shard, costs.caller, costs.ray, costs.postgresql
    idle = costs.idle_node, costs.idle_host, costs.idle_shard, costs.idle_link
    return {
        "CPU ms a session, less idle: hosts, shard, caller, Ray, PostgreSQL": ", ".join(
            f"{1e3 * each:.2f}" for each in session
        ),
        "Idle % of a core: a node, a host, a shard, one end of a link": ", ".join(
            f"{100 * each:.3f}" for each in idle
        ),
        "Shards": f"{shards:,}",
        "Cores used with no load": f"{estimate.idle_cores(costs, shards):.0f}",
        "Cores that sessions use on hosts": f"{rate * costs.host:.0f}",
        "Cores that sessions use on shards": f"{rate * costs.shard:.0f}",
        "Cores that sessions use on callers and Ray": f"{rate * (costs.caller + costs.ray):.0f}",
        "PostgreSQL's cores in use": f"{rate * costs.postgresql + shards * costs.idle_postgresql:.0f}",
        "Commits a second": f"{rate * costs.commits + shards * costs.idle_commits:,.0f}",
        "WAL, MB a second": f"{rate * costs.wal_bytes / 1e6:.0f}",
        **{f"Ceiling from {name}": f"{ceiling:,.0f}" for name, ceiling in found.ceilings.items()},
        "**Sessions a second**": f"**{rate:,.0f}**",
    }


def main() -> None:
    trials = {each.__name__: each for each in (hosts, distance, node, readme)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, positive = parser.add_argument, harness.positive
    add("--only", nargs="+", choices=trials, default=list(trials), help="trials to run")
    add("--seconds", type=positive, default=5, help="of each measurement")
    add("--rounds", type=int, default=3, help="times that each is taken")
    add("--hosts", type=int, default=32, help=f"the number to compare with {FEW_HOSTS}")
    add("--rates", nargs="+", type=positive, default=[40], help="sessions a second; each gives an estimate")
    add("--store", choices=["postgresql", "sqlite"], default="postgresql", help="of the hosts trial")
    add("--delay-ms", type=float, default=2, help="added to each round trip to PostgreSQL")
    add("--server-cores", type=positive, default=96, help="assumed of PostgreSQL")
    add("--server-commits", type=positive, default=80_000, help="a second, assumed of PostgreSQL")
    add("--server-wal-mb", type=positive, default=500, help="a second, assumed of PostgreSQL")
    options = parser.parse_args()
    if options.rounds < 1 or options.hosts <= FEW_HOSTS or not 0 <= options.delay_ms <= 1_000:
        parser.error(f"--rounds must be above 0, --hosts above {FEW_HOSTS}, and --delay-ms from 0 to 1000.")

    allow_many_connections()  # the server and the trials inherit this
    failed = False
    for name in options.only:
        try:
            with harness.model_server() as url:
                for title, rows in trials[name](url, options):
                    print(f"### {title}\n\n{report.table(rows)}\n", flush=True)
        except BenchmarkError as error:
            failed = True
            print(error, file=sys.stderr)
    print(f"- Hardware: {report.hardware()}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
