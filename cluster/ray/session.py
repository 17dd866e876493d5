"""This process's connection to Ray: one that exists, a cluster to join, or an embedded one.

Everything here blocks, so call it from a thread.
"""

import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from elenco.actors.errors import ClusterError

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",  # opting out is itself reported
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps a node on loopback
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
}


class _Session:
    """Ray has one connection per process, so runtimes share it, and the last to leave closes it."""

    def __init__(self) -> None:
        self.embedded = False
        self._address: str | None = None
        self._users = 0
        self._lock = threading.Lock()
        self._opened = ExitStack()

    def acquire(self, address: str | None) -> None:
        with self._lock:
            if not ray.is_initialized():
                self._open(address or os.environ.get("RAY_ADDRESS"))
            elif address not in (
                None,
                "auto",
                self._address,
                current := ray.get_runtime_context().gcs_address,
            ):
                raise ClusterError(
                    f"this process is connected to the Ray at {current}, and cannot also join {address}. "
                    "Drop address=, or disconnect first."
                )
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.embedded, self._address = False, None
                self._opened.close()

    def _open(self, address: str | None) -> None:
        embedded = address in (None, "local")
        with ExitStack() as stack:
            stack.enter_context(_embedded() if embedded else _joined(str(address)))
            self._opened = stack.pop_all()
        self.embedded, self._address = embedded, address


session = _Session()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":
        _require_listening(address)
    with _connected(address, {}):
        yield


def _require_listening(address: str) -> None:
    """Ray itself retries an address for minutes."""
    remedy = "Give address= the host:port of a Ray head node, from a machine of that cluster."
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.port:
            raise ValueError("it is not host:port")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot reach a Ray cluster at {address}: {error}. {remedy}") from None


@contextmanager
def _embedded() -> Iterator[None]:
    private = _PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # given one, Ray writes none to ~/.ray
    with _head(private) as address, ExitStack() as stack:
        # Ray read this switch when it was imported, and it caches the token.
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(_connected(address, private))
        yield


@contextmanager
def _head(private: Mapping[str, str]) -> Iterator[str]:
    # Ray keeps sockets here, and their paths are limited to about 100 bytes.
    parent = min(tempfile.gettempdir(), "/tmp", key=lambda folder: len(folder) > 20)
    with tempfile.TemporaryDirectory(prefix="elenco-", dir=parent) as folder, tempfile.TemporaryFile() as log:
        # Ray asks cloud metadata addresses where it is, unless its home folder has this file.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {**os.environ, **private, "HOME": folder, "PYTHONUSERBASE": site.getuserbase()}
        command = [sys.executable, "-P", str(Path(__file__).with_name("head.py")), folder]
        with subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            process_group=0,
        ) as head:
            line = next((line for line in head.stdout or () if line.startswith("address=")), None)
            if line is None:
                log.seek(0)
                raise ClusterError(
                    f"the embedded Ray did not start: {last_line(log.read().decode(errors='replace'))}"
                )
            yield line.removeprefix("address=").strip()


@contextmanager
def _connected(address: str, private: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(private, RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1")
    try:
        ray.init(
            address=address, logging_level=logging.ERROR, _skip_env_hook=True
        )  # the hook rebuilds under uv
    except Exception as error:
        ray.shutdown()
        raise ClusterError(
            f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}"
        ) from None
    finally:
        for name in [name for name in os.environ if name.startswith(("RAY_", "PYTHONBREAKPOINT"))]:
            if name in before:
                os.environ[name] = before[name]
            else:
                del os.environ[name]
    try:
        yield
    finally:
        ray.shutdown()


def last_line(text: str) -> str:
    """Where a traceback says what went wrong."""
    return text.strip().rpartition("\n")[2]
