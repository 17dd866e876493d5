"""Stands in for a kubelet: starts, probes, restarts and stops a pod's containers, and reports on them."""

import asyncio
import itertools
import signal
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from rehearsal.container import Container, environment
from rehearsal.network import port_of

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Pod:
    def __init__(self, cluster, manifest):
        self.name = manifest["metadata"]["name"]
        self.component = manifest["metadata"]["labels"]["app.kubernetes.io/component"]
        self.folder = cluster.folder / self.name
        self.deleted = asyncio.Event()
        self.containers = {}
        self.outstayed = False  # it was killed at the end of its grace period
        self._cluster, self._manifest, self._spec = cluster, manifest, manifest["spec"]

    def logs(self):
        return "".join(file.read_text() for file in self.folder.glob("*.log"))

    async def live(self):
        api, path = self._cluster.api, f"pods/{self.name}"
        binding = {"metadata": {"name": self.name}, "target": {"name": "rehearsal"}}
        await api("POST", f"{path}/binding", binding)
        async with self._cluster.network.plug() as (self.address, enter), asyncio.TaskGroup() as tasks:
            await self._prepare(enter)
            chores = [tasks.create_task(self._report()), tasks.create_task(self._run())]
            await self.deleted.wait()
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*map(self._stop, self.containers.values()))
        await api("DELETE", f"{path}?gracePeriodSeconds=0")

    async def _prepare(self, enter):
        cluster = self._cluster
        self.folder.mkdir()
        for volume in self._spec.get("volumes", []):
            (folder := self.folder / volume["name"]).mkdir()
            folder.chmod(0o777)
            if source := volume.get("configMap"):
                for name, text in (await cluster.api("GET", f"configmaps/{source['name']}"))["data"].items():
                    (folder / name).write_text(text)
        common = {"/etc/hosts": cluster.network.hosts, "/etc/passwd": cluster.folder / "passwd"}
        if self._spec.get("automountServiceAccountToken", True):
            request = f"serviceaccounts/{self._spec['serviceAccountName']}/token"
            token = (await cluster.api("POST", request, {"spec": {}}))["status"]["token"]
            (self.folder / "token").write_text(token)
            common |= {
                f"{_ACCOUNT}/token": self.folder / "token",
                f"{_ACCOUNT}/ca.crt": cluster.folder / "ca.crt",
            }
        secrets = {each["metadata"]["name"]: each["data"] for each in await cluster.list("secrets")}
        for spec in self._spec.get("initContainers", []) + self._spec["containers"]:
            mounts = common | {"/app": cluster.image(spec["image"])}
            for mount in spec.get("volumeMounts", []):
                mounts[mount["mountPath"]] = self.folder / mount["name"] / mount.get("subPath", "")
            variables, log = environment(spec, self._manifest, secrets), self.folder / f"{spec['name']}.log"
            self.containers[spec["name"]] = Container(spec, self._manifest, variables, mounts, enter, log)

    async def _run(self):
        for spec in self._spec.get("initContainers", []):
            await self.containers[spec["name"]].start()
            await self.containers[spec["name"]].ended()
        await asyncio.gather(
            *(self._keep(self.containers[spec["name"]]) for spec in self._spec["containers"])
        )

    async def _keep(self, container):
        for pause in itertools.chain([0, 10, 20, 40, 80, 160], itertools.repeat(300)):
            await container.start()
            async with asyncio.TaskGroup() as tasks:
                probing = tasks.create_task(self._watch(container))
                await container.ended()
                probing.cancel()
            container.ready = False
            self._cluster.say(f"{self.name}: {container.spec['name']} exits with {container.exit_code}")
            if self._spec["restartPolicy"] == "Never":
                return
            await asyncio.sleep(pause)

    async def _watch(self, container):
        async def readiness():
            container.ready = "readinessProbe" not in container.spec
            async for ready in self._verdicts(container, "readinessProbe"):
                container.ready = ready

        async def liveness():
            async for alive in self._verdicts(container, "livenessProbe"):
                if not alive:
                    await self._stop(container)

        async for started in self._verdicts(container, "startupProbe"):
            if started:
                break
            await self._stop(container)
        await asyncio.gather(readiness(), liveness())

    async def _verdicts(self, container, kind):
        """True at each success, and False at each failure past the probe's threshold."""
        if not (probe := container.spec.get(kind)):
            return
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        failures = 0
        while True:
            failures = 0 if await self._passes(container, probe) else failures + 1
            if not 0 < failures < probe["failureThreshold"]:
                yield not failures
            await asyncio.sleep(probe["periodSeconds"])

    async def _passes(self, container, probe):
        action = probe.get("httpGet") or probe["tcpSocket"]
        port = port_of([container.spec], action["port"])
        with suppress(OSError, aiohttp.ClientError):
            async with asyncio.timeout(probe["timeoutSeconds"]):
                if "path" in action:
                    async with aiohttp.request(
                        "GET", f"http://{self.address}:{port}{action['path']}"
                    ) as answer:
                        return answer.ok
                (await asyncio.open_connection(self.address, port))[1].close()
                return True
        return False

    async def _stop(self, container):
        try:
            async with asyncio.timeout(self._spec["terminationGracePeriodSeconds"]):
                if hook := container.spec.get("lifecycle"):
                    await asyncio.sleep(hook["preStop"]["sleep"]["seconds"])
                container.send(signal.SIGTERM)
                await container.ended()
        except TimeoutError:
            self.outstayed = True
            self._cluster.say(f"{self.name}: {container.spec['name']} outstays its grace period")
            container.send(signal.SIGKILL)
            await container.ended()

    async def _report(self):
        reported = None
        while True:
            containers = [self.containers[spec["name"]] for spec in self._spec["containers"]]
            codes = [each.exit_code for each in containers]
            over = self._spec["restartPolicy"] == "Never" and None not in codes
            status = {
                "podIP": self.address,
                "podIPs": [{"ip": self.address}],
                "phase": ("Failed" if any(codes) else "Succeeded") if over else "Running",
                "conditions": [{"type": "Ready", "status": str(all(each.ready for each in containers))}],
                "containerStatuses": list(map(_status, containers)),
            }
            if status != reported:
                reported = status
                now = {"lastTransitionTime": datetime.now(UTC).strftime("%FT%TZ")}
                dated = status | {"conditions": [each | now for each in status["conditions"]]}
                await self._cluster.api("PATCH", f"pods/{self.name}/status", {"status": dated})
            await asyncio.sleep(0.2)


def _status(container):
    code = container.exit_code
    state = {"running": {}} if code is None else {"terminated": {"exitCode": code}}
    return {"name": container.spec["name"], "ready": container.ready, "state": state}
