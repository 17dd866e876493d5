"""The process that owns an embedded Ray. It prints the address, and stops Ray at a line of input or its end.

Input ends however the parent does, so Ray is stopped even after SIGKILL. This file is run as a
script, in the environment that `session.py` prepares. So it has its own uses of Ray's private names,
which must be checked together with those of `internals.py`.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams

#: By default Ray's processes poll and report many times a second, for a cluster's other nodes and its
#: dashboard. At a light load that costs as much CPU as the work itself.
SYSTEM_CONFIG: dict[str, Any] = {
    "enable_metrics_collection": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,  # which switches them off
    "debug_dump_period_milliseconds": 0,  # likewise
    "memory_monitor_refresh_ms": 1_000,
    "local_fs_monitor_interval_ms": 5_000,
    "raylet_report_resources_period_milliseconds": 500,
    "raylet_check_gc_period_milliseconds": 5_000,
    "kill_idle_workers_interval_ms": 2_000,
    "object_manager_timer_freq_ms": 1_000,
    "gcs_pull_resource_loads_period_milliseconds": 10_000,
    "report_worker_backlog_interval_ms": 10_000,
    "io_context_monitor_probe_interval_ms": 10_000,
}


class _Node(Node):
    def start_api_server(self, **_: object) -> None:
        """Even without a dashboard Ray would start its server, whose only work then is usage statistics."""


def main(folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(number))
    parameters = RayParams(
        include_dashboard=False,
        no_monitor=True,  # the autoscaler
        object_store_memory=512 * 2**20,  # only large arguments pass through it
        # Ray opens the folder that it is given to all users, so it gets one inside our private one. The name
        # is short because the paths of Ray's sockets are limited.
        temp_dir=str(Path(folder, "r")),
        _system_config=SYSTEM_CONFIG,
    )
    try:
        node = _Node(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
        print(f"address={node.gcs_address}", flush=True)
        sys.stdin.readline()
        node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)
    finally:
        _end_session()
        shutil.rmtree(folder, ignore_errors=True)


def _end_session() -> None:
    """Kill the rest of the session that we lead. A worker that was starting as Ray stopped would linger."""
    killed = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.pid != os.getpid() == os.getsid(process.pid):
                process.kill()
                killed.append(process)
    psutil.wait_procs(killed, timeout=2)


if __name__ == "__main__":
    main(sys.argv[1])
