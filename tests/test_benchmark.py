"""The benchmark runs, and refuses figures for work that was not done. Only its floor is run here."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def harness(monkeypatch: pytest.MonkeyPatch) -> Iterator[ModuleType]:
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield importlib.import_module("harness")
    for name in ("harness", "environments", "workload"):  # or later runtimes would ship them to hosts
        del sys.modules[name]


def test_the_command_reports_the_floor() -> None:
    options = ["--only", "floor", "--sessions", "6", "--in-flight", "3", "--rounds", "2"]
    done = subprocess.run([sys.executable, BENCHMARKS / "desk.py", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Round 2, floor" in done.stderr
    assert "| floor |" in done.stdout
    assert "Hardware:" in done.stdout


def test_a_wrong_answer_fails_the_run(harness: ModuleType, monkeypatch: pytest.MonkeyPatch) -> None:
    right = harness.workload.expected_answer
    monkeypatch.setattr(harness.workload, "expected_answer", lambda n: "other" if n == 5 else right(n))
    with harness.model_server() as url, pytest.raises(harness.BenchmarkError, match="session 5 answered"):
        harness.measure("floor", url, sessions=4, in_flight=2)


def test_a_wrong_call_count_fails_the_run(harness: ModuleType, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(harness.workload, "CALLS_PER_SESSION", 3)
    with harness.model_server() as url, pytest.raises(harness.BenchmarkError, match="4 model calls, not 3"):
        harness.measure("floor", url, sessions=4, in_flight=2)


def test_a_missing_answer_is_refused(harness: ModuleType) -> None:
    with pytest.raises(harness.BenchmarkError, match="session 1 answered None"):
        harness.check_answers({0: harness.workload.expected_answer(0)}, range(2))


@pytest.mark.parametrize("calls", [{0: 4}, {0: 3, 1: 5}, {0: 4, 1: 4, 2: 4}])
def test_calls_are_checked_for_each_session(harness: ModuleType, calls: dict[int, int]) -> None:
    with pytest.raises(harness.BenchmarkError, match="model calls"):
        harness.check_calls(calls, range(2))
