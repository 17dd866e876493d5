"""A cluster without machines: the real API server and controllers, and our stand-ins for the rest."""

import asyncio
import base64
import json
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import kube
import kuberay

from rehearsal.kubelet import Pod
from rehearsal.network import Network, is_ready

NAMESPACE = "rehearsal"
_CONTROLLERS = "deployment,replicaset,statefulset,job,disruption,garbagecollector"


class Cluster:
    def __init__(self, folder, http):
        self.folder = folder
        self.network = Network(folder)
        self.pods = {}  # every one that there has been
        self._http = http
        self._listed = []
        self._began = time.monotonic()

    def say(self, text):
        print(f"{time.monotonic() - self._began:6.1f} s  {text}", flush=True)

    def ready(self, component):
        pods = [self.pods[pod["metadata"]["name"]] for pod in self._listed if is_ready(pod)]
        return [pod for pod in pods if pod.component == component]

    def exists(self, pod):
        return any(each["metadata"]["name"] == pod.name for each in self._listed)

    def logs(self, component):
        return "".join(pod.logs() for pod in self.pods.values() if pod.component == component)

    def image(self, name):
        """The image's /app, whose app.py knows its tag."""
        tag = name.rpartition(":")[2]
        if not (folder := self.folder / f"image-{tag}").exists():
            folder.mkdir()
            (folder / "app.py").write_text(Path(__file__).with_name("app.py").read_text().replace("TAG", tag))
        return folder

    async def api(self, method, path, body=None):
        group = "apis/ray.io" if path == "rayclusters" else "api"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url, data = f"http://localhost/{group}/v1/namespaces/{NAMESPACE}/{path}", body and json.dumps(body)
        async with self._http.request(method, url, data=data, headers={"Content-Type": kind}) as answer:
            assert answer.ok or answer.status == 404, await answer.text()
            return await answer.json()

    async def list(self, kind):
        return (await self.api("GET", kind))["items"]

    async def generated(self, key):
        return base64.b64decode((await self.api("GET", "secrets/shop-generated"))["data"][key]).decode()

    async def reconcile(self, tasks):
        known = set()
        while True:
            pods = await self.list("pods")
            await self.network.follow(await self.list("services"), pods)
            for manifest in pods:
                if (name := manifest["metadata"]["name"]) not in self.pods:
                    self.pods[name] = Pod(self, manifest)
                    tasks.create_task(self.pods[name].live())
                if "deletionTimestamp" in manifest["metadata"]:
                    self.pods[name].deleted.set()
            self._listed = pods
            for ray in await self.list("rayclusters"):
                if ray["metadata"]["uid"] not in known:
                    known.add(ray["metadata"]["uid"])
                    await asyncio.to_thread(kube.create, NAMESPACE, *kuberay.companions(ray))
                wanted, doomed = kuberay.changes(ray, pods)
                for pod in wanted:
                    await self.api("POST", "pods", pod)
                for name in doomed:
                    await self.api("DELETE", f"pods/{name}")
            await asyncio.sleep(0.5)


@asynccontextmanager
async def running(folder):
    """Its processes end with ours, which is process 1."""
    kube.require_scratch_server()
    kube.restricted_namespace(NAMESPACE)
    config = json.loads(kube.run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
    server = config["clusters"][0]["cluster"]
    (folder / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    (folder / "passwd").write_text("elenco:x:1000:1000::/home/elenco:\npostgres:x:999:999::/tmp:\n")
    options = ["--kubeconfig", os.environ["KUBECONFIG"], "--leader-elect=false", "--secure-port=0"]
    with (folder / "controllers.log").open("w") as log:
        await asyncio.create_subprocess_exec(
            "kube-controller-manager", f"--controllers={_CONTROLLERS}", *options, stderr=log
        )
    proxy = await asyncio.create_subprocess_exec(
        "kubectl", "proxy", f"--unix-socket={folder}/api", stdout=asyncio.subprocess.PIPE
    )
    await proxy.stdout.readline()
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(f"{folder}/api")) as http:
        cluster = Cluster(folder, http)
        await cluster.network.open(urlsplit(server["server"]).port)
        yield cluster
