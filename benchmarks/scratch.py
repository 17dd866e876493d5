"""Folders and ports for what a benchmark starts. Every environment may import this."""

import socket
import tempfile


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Not in /tmp, which is often in memory, where a sync costs nothing."""
    return tempfile.TemporaryDirectory(prefix="elenco-", dir="/var/tmp")


def free_port() -> int:
    """For a server that cannot choose its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
