"""The process that owns an embedded Ray. It prints the address, and stops Ray at a line of input or its end.

Input ends however the parent does, so Ray is stopped even after SIGKILL. This file is run as a
script, in the environment that `session.py` prepares.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import ray


def main(folder: str) -> None:
    # Ray opens the folder that it is given to all users, so it gets one inside our private one. The name is
    # short because the paths of Ray's sockets are limited.
    inner = Path(folder, "r")
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=512 * 2**20,  # only large batches pass through it
            _temp_dir=str(inner),
        )
        print(f"address={ray.get_runtime_context().gcs_address}", flush=True)
        sys.stdin.readline()
    finally:
        ray.shutdown(wait_for_processes=True)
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
