"""Two Ray nodes in two networks, joined by one cable that can be cut. Neither network has a way out.

Use it in a program that runs under `isolated()`. Its own network becomes the near one. It is
process 1 there, so however it ends, the kernel removes both nodes and both networks.
"""

import os
import subprocess
import sys
from pathlib import Path

from callers import unshared
from support.gates import until

NEAR, FAR, NOBODY = "192.0.2.1", "192.0.2.2", "192.0.2.3"
ADDRESS = f"{NEAR}:6379"


def isolated():
    """The prefix for such a program. Skips where there are no namespaces, cables or rules, except in CI."""
    unshared("--net", "sh", "-c", "ip link add type veth && ip rule add sport 1 && nsenter --version")
    return unshared("--net", "--pid", "--fork", "--kill-child", "--mount-proc")


def network_of(pid):
    return Path(f"/proc/{pid}/ns/net").stat().st_ino


def side(pid="self"):
    """Where a process is, according to the kernel."""
    return "near" if network_of(pid) == network_of(1) else "far"


class TwoNodes:
    async def start(self):
        assert os.getpid() == 1, "this changes the network, so it needs one of its own"
        far = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        await until(lambda: network_of(far.pid) != network_of(1))
        self._enter = {NEAR: [], FAR: ["nsenter", f"--net=/proc/{far.pid}/ns/net"]}
        self._ip(NEAR, f"link add name cable type veth peer name cable netns {far.pid}")
        for node in (NEAR, FAR):
            self._ip(
                node,
                "link set lo up",
                f"address add {node}/24 dev cable",
                "link set cable up",
                f"neighbour add {NOBODY} lladdr 02:00:00:00:00:03 dev cable nud permanent",
                f"route add 192.0.2.0/24 via {NOBODY} table 100",
            )
        Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks metadata addresses
        self._ray(NEAR, "--head", "--port=6379", "--include-dashboard=false")
        self._ray(FAR, f"--address={ADDRESS}")

    def cut(self):
        """Send every packet to a gateway that is not there. A link set down would tell the senders."""
        for node, other in ((NEAR, FAR), (FAR, NEAR)):
            self._ip(node, f"rule add priority 20 to {other} table 100")

    def heal_port(self, port):
        """Let through only the connections to this port of the near node."""
        self._ip(NEAR, f"rule add priority 10 sport {port} table main")
        self._ip(FAR, f"rule add priority 10 dport {port} table main")

    def heal(self):
        for node in (NEAR, FAR):
            self._ip(node, "rule delete priority 20")

    def _ip(self, node, *commands):
        subprocess.run(
            [*self._enter[node], "ip", "-batch", "-"], input="\n".join(commands).encode(), check=True
        )

    def _ray(self, node, *options):
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", f"--node-ip-address={node}"]
        small = ["--num-cpus=1", f"--object-store-memory={100 * 2**20}"]
        with Path(f"{node}.log").open("w+") as log:  # a pipe would stay open for as long as the node runs
            started = subprocess.run([*self._enter[node], *start, *small, *options], stdout=log, stderr=log)
        assert started.returncode == 0, Path(log.name).read_text()
