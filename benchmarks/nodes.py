"""Several Ray nodes on this machine. They listen on loopback, and contact nothing outside."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from process_tree import kill_tree
from scratch import scratch_folder

_OBJECT_STORE_BYTES = 200 * 2**20


class LocalCluster:
    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster

    @property
    def workers(self) -> dict[str, Any]:
        """The nodes other than the head, by id."""
        return {node.node_id: node for node in self._cluster.worker_nodes}

    def add(self, cpus: int) -> None:
        """Ray allows this only on the main thread."""
        self._cluster.add_node(num_cpus=cpus, object_store_memory=_OBJECT_STORE_BYTES, wait=False)

    def kill(self, node_id: str) -> None:
        """SIGKILL every process of a node, so that no worker outlives its raylet to say goodbye."""
        node = self.workers[node_id]
        kill_tree(node.all_processes["raylet"][0].process.pid)
        self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def local_cluster(cpus: Sequence[int], health_check_seconds: float | None = None) -> Iterator[LocalCluster]:
    """One node for each number of CPUs, the head first. A runtime opened inside uses them."""
    with scratch_folder() as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        os.environ.update(
            HOME=folder,
            RAY_TMPDIR=folder,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="disabled://",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )
        if max(cpus) > (os.cpu_count() or 1):
            # Ray would start a worker for each declared CPU at once, and on so few cores all would time out.
            os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
        if health_check_seconds:
            os.environ["RAY_health_check_period_ms"] = str(round(1000 * health_check_seconds))  # noqa: SIM112
        import ray  # it reads those variables on import
        from ray.cluster_utils import Cluster

        head = {"num_cpus": cpus[0], "object_store_memory": _OBJECT_STORE_BYTES, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            nodes = LocalCluster(cluster)
            for each in cpus[1:]:
                nodes.add(each)
            cluster.wait_for_nodes()
            ray.init(address=cluster.address, logging_level="ERROR", log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            cluster.shutdown()
