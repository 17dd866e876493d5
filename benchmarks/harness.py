"""Runs a contender in a process of its own, measures it from outside, and checks its work."""

import argparse
import inspect
import json
import math
import os
import select
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import environments
import postgres
import psutil
import uvloop
import workload
from checks import BenchmarkError, check_answers, check_calls, check_rows, check_store
from contenders import replies
from lineup import Contender
from loads import Load
from process_tree import ProcessTree, kill_tree
from scratch import scratch_folder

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
    latencies_ms: list[float]  # only of lone sessions


class Running:
    """A contender that has started, and takes one load after another."""

    def __init__(
        self, process: subprocess.Popen[str], url: str, *, client: bool, server: postgres.Server | None
    ) -> None:
        self._process = process
        self._url = url
        self.sessions = 0
        self.versions: dict[str, str] = self._receive()
        [measured] = psutil.Process(process.pid).children() if client else [process]
        self._pids = [measured.pid, server.pid] if server else [measured.pid]

    def measure(self, load: Load) -> Measurement:
        lone = load.gap > 0
        control(self._url, f"delay?seconds={load.model_seconds}")
        tree = ProcessTree(*self._pids)
        began = time.perf_counter()
        self._send({"load": asdict(load), "first": self.sessions})
        steady_cpu_seconds = self._steady_cpu_seconds(load) if load.rate else None
        while not select.select([self._process.stdout], [], [], _SAMPLE_SECONDS)[0]:
            if time.perf_counter() > began + load.seconds + _PATIENCE_SECONDS:
                raise BenchmarkError(f"its sessions had not ended {_PATIENCE_SECONDS} s after the load.")
            if not lone:  # a sample takes a core for milliseconds, and locks the memory maps that it reads
                tree.sample_cpu()
                tree.sample_memory()
        seconds = time.perf_counter() - began - load.ramp_seconds
        tree.sample_cpu()
        tree.sample_memory()
        done = self._receive()

        sessions = range(self.sessions, self.sessions + len(done))
        self.sessions = sessions.stop
        expected = workload.expected_stream if load.stream else workload.expected_answer
        check_answers({session: answer for session, answer, _ in done}, sessions, expected)
        check_calls(_counted_calls(self._url), sessions)
        return Measurement(
            load=load,
            sessions=len(done),
            sessions_per_second=len(done) / seconds,
            cpu_ms=1000
            * (tree.cpu_seconds / len(done) if steady_cpu_seconds is None else steady_cpu_seconds),
            memory_mb=tree.peak_bytes / 1e6,
            processes=tree.processes,
            latencies_ms=[1000 * took for _, _, took in done] if lone else [],
        )

    def _steady_cpu_seconds(self, load: Load) -> float:
        """Per session, between the ramp and the last arrival, so that no emptier time is charged."""
        time.sleep(load.ramp_seconds)
        tree, began = ProcessTree(*self._pids), time.perf_counter()
        time.sleep(load.seconds - load.ramp_seconds)
        tree.sample_cpu()
        return tree.cpu_seconds / (load.rate * (time.perf_counter() - began))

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
    with started(Path(sys.executable), "model_server", str(chunk_gap)) as server:
        assert server.stdout
        if not (url := server.stdout.readline().strip()):
            raise BenchmarkError("the model server did not start. Its error is above.")
        yield url


@contextmanager
def running(contender: Contender, url: str) -> Iterator[Running]:
    python = environments.python_for(contender.environment)
    with scratch_folder() as folder, postgres.serving() if contender.postgres else nullcontext() as server:
        store = Path(folder, "desk.db")
        arguments = url, server.url if server else str(store) if contender.store else ""
        with started(python, f"contenders.{contender.module}", *arguments) as process:
            ready = Running(process, url, client=contender.client, server=server)
            _counted_calls(url)  # forget those of a contender that failed
            yield ready
        if process.returncode:
            raise BenchmarkError(f"its process ended with {process.returncode}. Its error is above.")
        check_calls(_counted_calls(url), range(0))  # none may come after the answers
        if server:
            check_rows(server.rows(), range(ready.sessions))
        elif contender.store:
            check_store(store, range(ready.sessions))


@contextmanager
def started(python: Path, module: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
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
            kill_tree(process.pid)
            process.wait()


def trial(module: str, name: str, *arguments: object, timeout: float = 1800) -> Any:
    """Call a function in a process of its own, whose module ends with `serve_trial`, and give its result."""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with subprocess.Popen(
        [sys.executable, "-m", module, name, json.dumps(arguments)],
        cwd=environments.HERE,
        env=environment | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            kill_tree(process.pid)
            raise BenchmarkError(f"{name} had not ended after {timeout:g} s.") from None
    if process.returncode:
        raise BenchmarkError(f"{name} failed. Its error is above.")
    print(name, output.strip(), file=sys.stderr)
    return json.loads(output)


def serve_trial(*functions: Callable[..., Any]) -> None:
    """The other end of `trial`."""
    caller = replies()
    function = {each.__name__: each for each in functions}[sys.argv[1]]
    result = function(*json.loads(sys.argv[2]))
    print(json.dumps(uvloop.run(result) if inspect.iscoroutine(result) else result), file=caller, flush=True)


def positive(text: str) -> float:
    """The type of a command's option."""
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0.")
    return number


def control(url: str, command: str) -> Any:
    """Tell the model server something, and give its answer."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/{command}", data=b"", timeout=60) as response:
        return json.load(response)


def _counted_calls(url: str) -> dict[int, int]:
    return dict(control(url, "count"))
