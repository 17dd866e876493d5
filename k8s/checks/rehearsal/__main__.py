import argparse
import asyncio
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import kube

import elenco
from rehearsal import network, steps
from rehearsal.cluster import NAMESPACE, running
from rehearsal.customers import Customers


async def rehearse(cluster, names, redis):
    values = {"loadTest": {"args": ["--rate=4", "--duration=5", "--max-error-rate=0"]}}
    # On a busy machine messages wait, so the autoscaler would add workers, and the steps count on two.
    values["workers"] = {"max": 2}
    if redis:
        kube.kubectl(NAMESPACE, "create", "--filename", Path(__file__).with_name("redis.yaml"))
        values["head"] = {"redis": {"address": f"redis.{NAMESPACE}.svc:6379", "passwordSecret": "redis"}}
    await steps.deploy(values)
    await steps.whole(cluster)
    cluster.say("installed")
    async with aiohttp.ClientSession(
        f"http://{(await cluster.api('GET', 'services/shop-gateway'))['spec']['clusterIP']}",
        headers={"Authorization": f"Bearer {await cluster.generated('ELENCO_API_KEYS')}"},
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(60),
    ) as http:
        customers, took = Customers(http, (cluster.folder / "customers.log").open("w")), []
        customers.begin("calm")
        load = asyncio.create_task(customers.come())
        for name in ["calm", *names]:
            if name != "calm":
                cluster.say(f"step: {name}")
                customers.begin(name)
                await steps.STEPS[name](cluster, values)
            await steps.until(customers.caught_up)
            took.append(time.monotonic() - customers.tallies[-1].began)
        load.cancel()
        await asyncio.wait([load])
        return await judge(cluster, customers, took)


async def judge(cluster, customers, took):
    """Print the figures, and return what is wrong."""
    faults = []
    print("\nstep      seconds  accepted  completed  turned away  failed waits  slowest run")
    for tally, seconds in zip(customers.tallies, took, strict=True):
        outcomes = await customers.outcomes(tally)
        print(
            f"{tally.name:9}{seconds:8.0f}{len(tally.accepted):10}{outcomes['completed']:11}"
            f"{tally.turned_away:13}{tally.failures:14}{tally.slowest:11.1f} s"
        )
        if set(outcomes) != {"completed"}:
            faults.append(f"{tally.name}: its runs ended as {dict(outcomes)}")
        if (tally.turned_away or tally.failures) and tally.name not in ("head", "image"):
            faults.append(f"{tally.name}: customers were turned away, or their waits failed")
    if network.strays():
        faults.append(f"{network.strays()} packets were meant for somewhere outside the cluster")
    if any(pod.containers["autoscaler"].exit_code is not None for pod in cluster.ready("head")):
        faults.append("Ray's autoscaler has ended")
    return faults


async def main(options):
    folder = Path(tempfile.mkdtemp(prefix="rehearsal-"))
    print(f"The pods' logs are in {folder}")
    async with running(folder) as cluster, asyncio.TaskGroup() as tasks:
        tasks.create_task(cluster.reconcile(tasks))
        faults = await rehearse(cluster, options.steps, options.redis)
        print(
            *faults or ["No accepted run was lost, and no packet was meant for outside."],
            sep="\n",
            flush=True,
        )
        os._exit(bool(faults))  # the kernel ends every pod with process 1


parser = argparse.ArgumentParser(prog="rehearsal")
parser.add_argument(
    "--steps", nargs="+", choices=steps.STEPS, default=["worker", "gateway", "state", "head", "app"]
)
parser.add_argument("--redis", action="store_true", help="back the head with Redis")
options = parser.parse_args()
if not Path(elenco.__file__).is_relative_to(sys.prefix):
    sys.exit("this Python runs Elenco from a checkout. Use one in which the wheel is installed.")
network.require_sealed()
if os.getpid() != 1:
    os.execvp("unshare", ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *sys.orig_argv])
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # process 1 would ignore it
asyncio.run(main(options))
