"""Runs one contender in a process of its own, measures it from outside, and checks its work."""

import json
import os
import select
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import environments
import psutil
import workload

_SAMPLE_SECONDS = 0.5


class BenchmarkError(Exception):
    """A contender did not do the work, so it has no figures."""


@dataclass(frozen=True)
class Measurement:
    cpu_ms: float  # per session
    sessions_per_second: float
    memory_mb: float
    processes: int
    versions: dict[str, str]


@contextmanager
def model_server() -> Iterator[str]:
    """Gives the base URL. The server is no contender's child, so its CPU is never counted."""
    with _started(Path(sys.executable), "model_server") as server:
        assert server.stdout
        if not (url := server.stdout.readline().strip()):
            raise BenchmarkError("the model server did not start. Its error is above.")
        yield url


def measure(name: str, url: str, *, sessions: int, in_flight: int) -> Measurement:
    warm_up = range(in_flight)  # enough to open every connection
    measured = range(warm_up.stop, warm_up.stop + sessions)
    with _started(environments.python_for(name), f"contenders.{name}", url) as contender:
        versions = _receive(contender)
        _order(contender, warm_up, in_flight)
        check_answers(dict(_receive(contender)), warm_up)

        tree = _Tree(contender.pid)
        began = time.perf_counter()
        _order(contender, measured, in_flight)
        while not select.select([contender.stdout], [], [], _SAMPLE_SECONDS)[0]:
            tree.sample()
        seconds = time.perf_counter() - began
        tree.sample()
        check_answers(dict(_receive(contender)), measured)
    check_calls(_counted_calls(url), range(measured.stop))  # after the exit, so that late calls count
    return Measurement(
        cpu_ms=1000 * tree.cpu_seconds / sessions,
        sessions_per_second=sessions / seconds,
        memory_mb=tree.peak_bytes / 1e6,
        processes=tree.processes,
        versions=versions,
    )


def check_answers(answers: Mapping[int, object], sessions: range) -> None:
    for session in sessions:
        if (answer := answers.get(session)) != (expected := workload.expected_answer(session)):
            raise BenchmarkError(f"session {session} answered {answer!r}, not {expected!r}.")


def check_calls(calls: Mapping[int, int], sessions: range) -> None:
    for session in sorted({*sessions, *calls}):
        expected = workload.CALLS_PER_SESSION if session in sessions else 0
        if (made := calls.get(session, 0)) != expected:
            raise BenchmarkError(f"session {session} made {made} model calls, not {expected}.")


class _Tree:
    """What a process and its descendants use from now on."""

    def __init__(self, pid: int) -> None:
        self.peak_bytes = 0
        self._root = psutil.Process(pid)
        # Kept by process, or one that exits would take its start-up off the others' total.
        self._cpu: dict[psutil.Process, float] = {}
        self.sample()
        self._cpu_before = sum(self._cpu.values())

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu.values()) - self._cpu_before

    @property
    def processes(self) -> int:
        return len(self._cpu)

    def sample(self) -> None:
        held = 0
        for process in [self._root, *self._root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                self._cpu[process] = times.user + times.system
                # RSS counts a shared page once for each process, but only Linux has PSS.
                held += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
        self.peak_bytes = max(self.peak_bytes, held)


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
        finally:
            process.kill()


def _order(contender: subprocess.Popen[str], sessions: range, in_flight: int) -> None:
    batch = {"start": sessions.start, "stop": sessions.stop, "in_flight": in_flight}
    print(json.dumps(batch), file=contender.stdin, flush=True)


def _receive(contender: subprocess.Popen[str]) -> Any:
    assert contender.stdout
    if not (line := contender.stdout.readline()):
        raise BenchmarkError("its process ended early. Its error is above.")
    return json.loads(line)


def _counted_calls(url: str) -> dict[int, int]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/count", data=b"", timeout=60) as response:
        return dict(json.load(response))
