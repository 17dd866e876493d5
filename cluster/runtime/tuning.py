"""Settings for a process that holds thousands of connections or tasks."""

import gc
import resource
from contextlib import suppress

MAX_CONNECTIONS = 65_536


def allow_many_connections() -> None:
    """Each call in flight is an open file, and a shell often allows only 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, MAX_CONNECTIONS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def collect_garbage_rarely() -> None:
    gc.freeze()  # the collector would walk every imported module again and again
    gc.set_threshold(100_000, 10, 10)
