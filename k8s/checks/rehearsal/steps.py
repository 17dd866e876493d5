"""What is done to the release. Each step returns once the cluster is whole again."""

import asyncio
import signal

import aiohttp
import kube

from rehearsal.cluster import NAMESPACE

RAY_PODS = ("head", "worker", "state", "gateway")
OWN_APP = {"target": "app.py:desk", "tag": "second", "mockModel": True}


async def until(condition, seconds=300):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.2)


async def whole(cluster, without=()):
    def is_whole():
        counts = [len(cluster.ready(component)) for component in RAY_PODS]
        return counts == [1, 2, 1, 2] and not any(map(cluster.exists, without))

    await until(is_whole)


async def deploy(values):
    await asyncio.to_thread(kube.deploy, NAMESPACE, values)


async def _evict(cluster, component):
    pod = cluster.ready(component)[0]  # the first gateway may be the one that started the actors
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    await cluster.api("POST", f"pods/{pod.name}/eviction", eviction)
    await whole(cluster, without=[pod])
    assert not pod.outstayed


async def worker(cluster, values):
    await _evict(cluster, "worker")


async def gateway(cluster, values):
    await _evict(cluster, "gateway")


async def state(cluster, values):
    """The shard waits on the head for the next pod, and then moves there."""
    await _evict(cluster, "state")
    (pod,) = cluster.ready("state")
    await until(lambda: "elenco.runs" in pod.logs())  # A shard logs each run that ends.


async def head(cluster, values):
    (pod,) = cluster.ready("head")
    pod.containers["ray"].send(signal.SIGKILL)
    lost = (
        [] if "head" in values else cluster.ready("worker") + cluster.ready("state")
    )  # with Redis, they stay
    gateways = [each.containers["gateway"] for each in cluster.ready("gateway")]
    starts = [each.starts for each in gateways]
    await whole(cluster, without=[pod, *lost])
    assert not pod.outstayed
    assert lost or starts == [each.starts for each in gateways]


async def app(cluster, values):
    """Only the gateways get the new image. Workers keep one with an older app.py, which must not run."""
    old, workers = cluster.ready("gateway"), cluster.ready("worker")
    await deploy(values | {"app": OWN_APP})
    await whole(cluster, without=old)
    await until(lambda: "retires" in cluster.logs("head"))
    assert set(cluster.ready("worker")) == set(workers)
    assert all("code from second" in pod.logs() for pod in workers)
    assert "code from 0." not in cluster.logs("worker")


async def image(cluster, values):
    old = [pod for component in RAY_PODS for pod in cluster.ready(component)]
    await deploy(values | {"app": OWN_APP | {"tag": ""}, "image": {"tag": "third"}})
    await whole(cluster, without=old)
    await until(lambda: "code from third" in cluster.logs("worker"))


async def loadtest(cluster, values):
    await asyncio.to_thread(kube.run, "helm", "test", "shop", "--namespace", NAMESPACE)


async def metrics(cluster, values):
    """Scrape what the chart's monitors name."""
    address = (await cluster.api("GET", "services/shop-gateway"))["spec"]["clusterIP"]
    token = {"Authorization": f"Bearer {await cluster.generated('auth_token')}"}
    targets = [(f"{address}:9090", {}, "elenco_")]
    for component in ("head", "worker", "state"):
        targets += [(f"{pod.address}:8080", token, "ray_") for pod in cluster.ready(component)]
    for target, headers, prefix in targets:
        async with aiohttp.request("GET", f"http://{target}/metrics", headers=headers) as answer:
            assert f"\n{prefix}" in await answer.text(), f"{target} answers {answer.status}, without metrics"


STEPS = {step.__name__: step for step in (worker, gateway, state, head, app, image, loadtest, metrics)}
