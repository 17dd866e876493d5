"""Kill hosts, the state actor and nodes under load, and count what was lost or repeated.

README.md has the method.
"""

import argparse
import asyncio
import os
import random
import secrets
import signal
import statistics
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import elenco

MEMBERS = ("orders", "billing")
RUNS_PER_SESSION = 4
NODE = {"num_cpus": 1, "object_store_memory": 200 * 2**20}


class Act(NamedTuple):
    at: float
    pid: int
    path: str
    key: str
    nonce: str


class Log:
    """What the tools did, in a file of their own, so that the product is not asked to count itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def add(self, ctx: elenco.Context) -> str:
        with self._path.open("a") as file:
            file.write(
                f"{time.time()} {os.getpid()} {ctx.path} {ctx.idempotency_key} {(nonce := uuid.uuid4())}\n"
            )
        return str(nonce)

    def acts(self) -> list[Act]:
        rows = (line.split() for line in self._path.read_text().split("\n")[:-1])
        return [Act(float(at), int(pid), *rest) for at, pid, *rest in rows]


def topology(log: Log) -> elenco.Team:
    async def act(ctx: elenco.Context) -> str:
        """Do something that must not be done twice."""
        nonce = log.add(ctx)
        await ctx.state.incr("acts")
        await asyncio.sleep(0.3)  # so that kills find work in flight
        return nonce

    def relay(prompt: elenco.Prompt) -> str:
        return " ".join(prompt.results)

    acting = elenco.call_tool("act")
    members = [elenco.Agent(name, model=elenco.ScriptedModel(acting, relay), tools=[act]) for name in MEMBERS]
    leader = elenco.ScriptedModel(acting, elenco.call_tool("delegate_task_to_members", task="go"), relay)
    return elenco.Team("desk", model=leader, members=members, tools=[act], mode="broadcast")


@contextmanager
def three_nodes(folder: str) -> Iterator[Any]:
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
    os.environ.update(
        HOME=folder,
        RAY_TMPDIR=folder,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled://",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
    try:
        for _ in range(2):
            cluster.add_node(**NODE)
        ray.init(address=cluster.address, logging_level="ERROR", log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


async def kill_one(rt: elenco.Runtime, cluster: Any, log: Log, dice: random.Random) -> tuple[str, float]:
    """Returns what was killed, and the seconds until each actor that it took down ran a tool again."""
    actors = await rt.actors()
    victim = dice.choice(actors)
    node = next((node for node in cluster.worker_nodes if node.node_id == victim.node_id), None)
    if node and dice.random() < 0.25:
        kind, dead, since = "node", [a for a in actors if a.node_id == victim.node_id], time.time()
        cluster.remove_node(node, allow_graceful=False)
        cluster.add_node(**NODE, wait=False)  # Ray allows this only on the main thread
    else:
        kind, dead, since = "state actor" if victim.kind == "state" else "host", [victim], time.time()
        os.kill(victim.pid, signal.SIGKILL)

    def first_act(actor: Any) -> float | None:
        # A tool starts only after a commit. The margin passes over commits made just before the kill.
        acts = (act for act in log.acts() if act.at > since + 0.25 and act.pid != actor.pid)
        return next((act.at for act in acts if actor.kind == "state" or act.path == actor.path), None)

    async with asyncio.timeout(120):
        while None in (times := [first_act(actor) for actor in dead]):
            await asyncio.sleep(0.1)
    return kind, max(filter(None, times)) - since


async def measure(cluster: Any, folder: str, options: argparse.Namespace) -> bool:
    log, dice = Log(Path(folder, "acts")), random.Random(options.seed)
    recoveries: defaultdict[str, list[float]] = defaultdict(list)
    runs: list[asyncio.Task[elenco.Result]] = []
    async with elenco.Runtime(topology(log), store=f"sqlite:///{folder}/chaos.db") as rt:

        async def kill() -> None:
            for _ in range(options.kills):
                await asyncio.sleep(dice.uniform(0.5, 2))
                kind, seconds = await kill_one(rt, cluster, log, dice)
                recoveries[kind].append(seconds)
                print(f"Killed a {kind}: moving again in {seconds:.1f} s", file=sys.stderr)

        killing = asyncio.create_task(kill())
        while not killing.done() or len(runs) < options.runs or len(runs) % RUNS_PER_SESSION:
            runs.append(asyncio.create_task(rt.run("go", session_id=f"s{len(runs) // RUNS_PER_SESSION}")))
            await asyncio.sleep(1 / options.rate)
        await killing
        await asyncio.wait(runs, timeout=120)
        results = [run.result() for run in runs if run.done() and not run.exception()]
        # A result is the nonce of a try that was recorded. Any try after that one repeated it.
        recorded = {
            event.data
            for result in results
            async for event in (await rt.attach(result.run_id)).events()
            if (event.type, event.name) == ("tool_finished", "act")
        }
        totals = [(await rt.state(f"s{n}")).get("acts") for n in range(len(runs) // RUNS_PER_SESSION)]

    tries: defaultdict[str, list[str]] = defaultdict(list)
    for act in sorted(log.acts()):
        tries[act.key].append(act.nonce)
    tools_per_run = len(MEMBERS) + 1
    faults = {
        "Runs lost or failed": len(runs) - sum(result.status == "completed" for result in results),
        "Recorded effects repeated": sum(nonce in recorded for each in tries.values() for nonce in each[:-1]),
        "Effects never recorded": sum(recorded.isdisjoint(each) for each in tries.values()),
        "Effects missing or under a second key": abs(len(tries) - len(runs) * tools_per_run),
        "Sessions with a wrong total": sum(total != RUNS_PER_SESSION * tools_per_run for total in totals),
    }
    retried = sum(len(each) - 1 for each in tries.values())
    print(f"Runs: {len(runs)}. Tools in flight at a kill, and retried under the same key: {retried}.")
    for fault, count in faults.items():
        print(f"{fault}: {count}")
    for kind, seconds in recoveries.items():
        middle, worst = statistics.median(seconds), max(seconds)
        print(f"Recovery of a {kind}, {len(seconds)} kills: median {middle:.1f} s, worst {worst:.1f} s")
    return not any(faults.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=2000, help="at least; they go on while the kills do")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rate", type=float, default=8, help="runs started each second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, three_nodes(folder) as cluster:
        sys.exit(not asyncio.run(measure(cluster, folder, options)))


if __name__ == "__main__":
    main()
