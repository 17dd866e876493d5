"""A network for each pod, a bridge that joins them and leads nowhere else, and Services with their names."""

import asyncio
import itertools
import random
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from kube import selects

BRIDGE = "192.0.2.1"
API_SERVER = "kubernetes.default"


def ip(*commands, enter=()):
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def is_ready(pod):
    ready = any(
        each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", [])
    )
    return ready and "deletionTimestamp" not in pod["metadata"]


def port_of(containers, port):
    named = {each.get("name"): each["containerPort"] for one in containers for each in one.get("ports", [])}
    return named.get(port, port)


def strays():
    """How many packets have reached the bridge on their way to somewhere else."""
    names, numbers = map(str.split, Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(numbers[names.index("InAddrErrors")])


class Network:
    def __init__(self, folder):
        self.hosts = folder / "hosts"  # every container's /etc/hosts, in place of DNS
        self._numbers = itertools.count(2)
        self._servers = {}
        self._pods = []

    async def open(self, api_port):
        require_sealed()
        Path("/proc/sys/net/ipv4/ip_forward").write_text("0")  # inherited, and `strays` counts on it
        ip("link add name pods type bridge", f"address add {BRIDGE}/24 dev pods", "link set pods up")
        self.hosts.touch()
        self._api = await asyncio.start_server(
            partial(_relay, lambda: [("127.0.0.1", api_port)]), BRIDGE, 443
        )

    @asynccontextmanager
    async def plug(self):
        """A new address, and the prefix that runs a program there."""
        number = next(self._numbers)
        address = f"192.0.2.{number}"
        holder = await asyncio.create_subprocess_exec(
            "unshare", "--net", "sh", "-c", "echo; exec sleep infinity", stdout=subprocess.PIPE
        )
        await holder.stdout.readline()
        enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        ip(f"link add name pod{number} up master pods type veth peer name eth0 netns {holder.pid}")
        inside = ["link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"]
        ip(*inside, f"route add default via {BRIDGE}", enter=enter)
        try:
            yield address, enter
        finally:
            ip(f"link delete pod{number}")
            holder.kill()

    async def follow(self, services, pods):
        self._pods = pods = [pod for pod in pods if "podIP" in pod["status"]]
        names = [("127.0.0.1", "localhost"), (BRIDGE, API_SERVER)]
        names += [(pod["status"]["podIP"], pod["metadata"]["name"]) for pod in pods]
        for service in services:
            spec, name = service["spec"], "{name}.{namespace}.svc".format(**service["metadata"])
            addresses = [spec["clusterIP"]]
            if addresses == ["None"]:
                addresses = [pod["status"]["podIP"] for pod in pods if selects(spec["selector"], pod)]
            elif name not in self._servers:
                ip(f"address add {spec['clusterIP']}/32 dev pods")
                self._servers[name] = [await self._listen(spec, port) for port in spec["ports"]]
            names += [(address, f"{name} {name}.cluster.local") for address in addresses]
        with self.hosts.open("r+") as file:  # in place, since it is mounted, and never empty
            file.write("".join(f"{address} {name}\n" for address, name in names))
            file.truncate()

    async def _listen(self, spec, port):
        def backends():
            return [
                (pod["status"]["podIP"], port_of(pod["spec"]["containers"], port["targetPort"]))
                for pod in self._pods
                if is_ready(pod) and selects(spec["selector"], pod)
            ]

        return await asyncio.start_server(partial(_relay, backends), spec["clusterIP"], port["port"])


def require_sealed():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("this network has a way out. Run the API server and this under `unshare --net`.")


async def _relay(backends, reader, writer):
    async def pump(source, sink):
        with suppress(OSError):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()
        sink.close()

    with suppress(OSError, asyncio.CancelledError):
        if choices := backends():
            far_reader, far_writer = await asyncio.open_connection(*random.choice(choices))
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
    writer.close()
