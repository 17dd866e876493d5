"""Runs a contender in a process of its own, measures it from outside, and checks its work."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import environments
import psutil
import workload
from checks import BenchmarkError, check_answers, check_calls, check_store
from lineup import Contender
from loads import Load
from process_tree import ProcessTree

_SAMPLE_SECONDS = 1
_PATIENCE_SECONDS = 180  # for the sessions that are in flight when a load ends


@dataclass(frozen=True)
class Measurement:
    load: Load
    sessions: int
    sessions_per_second: float
    cpu_ms: float  # per session
    memory_mb: float
    processes: int
    latencies_ms: list[float]  # only of lone sessions, as is the next
    ray_calls: float | None  # per session


class Running:
    """A contender that has started, and takes one load after another."""

    def __init__(self, process: subprocess.Popen[str], url: str, *, client: bool) -> None:
        self._process = process
        self._url = url
        self.sessions = 0
        self.versions: dict[str, str] = self._receive()
        [self._measured] = psutil.Process(process.pid).children() if client else [process]

    def measure(self, load: Load) -> Measurement:
        lone = load.gap > 0
        calls_before = self._ray_calls() if lone else None
        tree = ProcessTree(self._measured.pid)
        began = time.perf_counter()
        self._send({"load": asdict(load), "first": self.sessions})
        while not select.select([self._process.stdout], [], [], _SAMPLE_SECONDS)[0]:
            if time.perf_counter() > began + load.seconds + _PATIENCE_SECONDS:
                raise BenchmarkError(f"its sessions had not ended {_PATIENCE_SECONDS} s after the load.")
            if not lone:  # a sample takes a core for milliseconds, and locks the memory maps that it reads
                tree.sample_cpu()
                tree.sample_memory()
        seconds = time.perf_counter() - began
        tree.sample_cpu()
        tree.sample_memory()
        done = self._receive()
        calls = None if calls_before is None else (self._ray_calls() - calls_before) / len(done)

        sessions = range(self.sessions, self.sessions + len(done))
        self.sessions = sessions.stop
        expected = workload.expected_stream if load.stream else workload.expected_answer
        check_answers({session: answer for session, answer, _ in done}, sessions, expected)
        check_calls(_counted_calls(self._url), sessions)
        return Measurement(
            load=load,
            sessions=len(done),
            sessions_per_second=len(done) / seconds,
            cpu_ms=1000 * tree.cpu_seconds / len(done),
            memory_mb=tree.peak_bytes / 1e6,
            processes=tree.processes,
            latencies_ms=[1000 * took for _, _, took in done] if lone else [],
            ray_calls=calls,
        )

    def _ray_calls(self) -> Any:
        self._send("ray_calls")
        return self._receive()

    def _send(self, order: object) -> None:
        with suppress(BrokenPipeError):  # the next read says that it has ended
            print(json.dumps(order), file=self._process.stdin, flush=True)

    def _receive(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise BenchmarkError("its process ended early. Its error is above.")
        return json.loads(line)


@contextmanager
def model_server(chunk_gap: float = 0) -> Iterator[str]:
    """Gives the base URL. The server is no contender's child, so its CPU is never counted."""
    with _started(Path(sys.executable), "model_server", str(chunk_gap)) as server:
        assert server.stdout
        if not (url := server.stdout.readline().strip()):
            raise BenchmarkError("the model server did not start. Its error is above.")
        yield url


@contextmanager
def running(contender: Contender, url: str) -> Iterator[Running]:
    python = environments.python_for(contender.module)
    # /tmp is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="elenco-desk-", dir="/var/tmp") as folder:
        store = Path(folder, "desk.db")
        arguments = url, str(store) if contender.store else ""
        with _started(python, f"contenders.{contender.module}", *arguments) as process:
            started = Running(process, url, client=contender.client)
            _counted_calls(url)  # forget those of a contender that failed
            yield started
        if process.returncode:
            raise BenchmarkError(f"its process ended with {process.returncode}. Its error is above.")
        check_calls(_counted_calls(url), range(0))  # none may come after the answers
        if contender.store:
            check_store(store, range(started.sessions))


@contextmanager
def _started(python: Path, module: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """These processes end when their input closes, so they do not outlive a harness that is killed."""
    process = subprocess.Popen(
        [python, "-m", module, *arguments],
        cwd=environments.HERE,
        env=os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        yield process
    finally:
        try:
            process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def control(url: str, command: str) -> Any:
    """Tell the model server something, and give its answer."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/{command}", data=b"", timeout=60) as response:
        return json.load(response)


def _counted_calls(url: str) -> dict[int, int]:
    return dict(control(url, "count"))
