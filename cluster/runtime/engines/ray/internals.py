"""Every use of a name that Ray does not promise to keep.

Read this file against Ray's source before widening the range of versions in `pyproject.toml`. What only
tidies the terminal is skipped if Ray no longer has it. The rest raises, since Elenco would be wrong or
unsafe without it.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import ray
from ray._private import ray_constants, services, state, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.cloudpickle import cloudpickle
from ray.experimental import internal_kv

#: The resource that only Ray's head node has.
HEAD_RESOURCE = "node:__internal_head__"

log = logging.getLogger("elenco.ray")


def kv_get(key: str) -> bytes:
    """A value in the cluster's key-value store, which outlives every worker. It is empty if there is none."""
    return internal_kv._internal_kv_get(key) or b""


def kv_put(key: str, value: str | bytes, *, overwrite: bool = True) -> None:
    internal_kv._internal_kv_put(key, value, overwrite=overwrite)


def kv_exists(key: str) -> bool:
    return bool(internal_kv._internal_kv_exists(key))


def kv_keys(prefix: str) -> list[str]:
    return [key.decode() for key in internal_kv._internal_kv_list(prefix)]


def kv_delete(key: str, *, by_prefix: bool = False) -> None:
    internal_kv._internal_kv_del(key, del_by_prefix=by_prefix)


def local_cluster_address() -> str:
    """What `address="auto"` stands for. Raises ConnectionError if this machine runs no Ray."""
    return str(services.get_ray_address_from_environment("auto", None))


def runs_a_node() -> bool:
    """Whether this machine is a node of any cluster."""
    return bool(services.find_node_ids())


def free_resources_by_node() -> dict[str, dict[str, float]]:
    return dict(state.available_resources_per_node())


def drain_deadlines_ms() -> dict[str, int]:
    """When each draining node goes, in milliseconds since the epoch, or 0 if it has no deadline."""
    return dict(state.state.get_draining_nodes())


def session_folder() -> Path:
    """Ray's folder on this node, which is removed with the cluster's other files."""
    return Path(ray.get_runtime_context().worker.node.get_session_dir_path())


def is_pickled_by_reference(module: ModuleType) -> bool:
    """Whether Ray sends only the names of this module's functions and classes, for a host to import."""
    return bool(cloudpickle._should_pickle_by_reference(module))


def forget_auth_token() -> None:
    """Ray caches the first token that it reads, but each cluster has its own."""
    AuthenticationTokenLoader.instance().reset_cache()


def connect(address: str) -> None:
    # Ray's signal handler would print a stack trace at SIGTERM.
    with _replaced_if_present(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True):
        # Under uv, the hook would rebuild the Python environment for each worker.
        ray.init(address=address, logging_level=logging.ERROR, _skip_env_hook=True)


def loopback_only() -> AbstractContextManager[None]:
    """Keep this process's Ray ports off the network. Ray read this setting when it was imported."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def worker_output_sent_to(printer: Callable[[Mapping[str, Any], bool], None]) -> Iterator[bool]:
    """Replace Ray's printer for connections made in the block. Yields whether `printer` will be called."""
    with _replaced_if_present(worker, "print_to_stdstream", printer):
        yield hasattr(worker, "print_to_stdstream") and getattr(ray_constants, "RAY_LOG_TO_DRIVER", True)


@contextmanager
def _replaced(module: ModuleType, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def _replaced_if_present(module: ModuleType, name: str, value: object) -> AbstractContextManager[None]:
    if hasattr(module, name):
        return _replaced(module, name, value)
    log.debug("Ray %s has no %s.%s, so its output is left as it is", ray.__version__, module.__name__, name)
    return nullcontext()
