"""The benchmarks run, and refuse figures for work that was not done. Of the desk, only the floor runs."""

import asyncio
import base64
import importlib
import json
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MODULES = (
    "checks",
    "cluster_meter",
    "estimate",
    "figures",
    "harness",
    "lineup",
    "loads",
    "report",
    "schedule",
    "workload",
)


@pytest.fixture
def bench(monkeypatch: pytest.MonkeyPatch) -> Iterator[SimpleNamespace]:
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in MODULES})
    for name, module in list(sys.modules.items()):
        if Path(getattr(module, "__dict__", {}).get("__file__") or "").is_relative_to(BENCHMARKS):
            del sys.modules[name]  # or later runtimes would ship it to hosts


def desk(*options: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, BENCHMARKS / "desk.py", "--only", "floor", *options]
    return subprocess.run(command, capture_output=True, text=True)


def run_floor(bench: SimpleNamespace, *, store: bool = False, stream: bool = False) -> None:
    floor = bench.lineup.LINEUP["floor"]._replace(store=store)
    with bench.harness.model_server() as url, bench.harness.running(floor, url) as contender:
        contender.measure(bench.loads.Load(0, in_flight=3, stream=stream))


def results(bench: SimpleNamespace, measure: str, figures: dict[str, list[float]]) -> Any:
    """Each figure serves as a round's rate, CPU and latency."""
    load = bench.loads.Load(1, rate=20)
    rounds = {
        name: [bench.harness.Measurement(load, 1, x, x, 1, 1, [x]) for x in values]
        for name, values in figures.items()
    }
    plan = bench.schedule.Plan(list(figures), [measure], 1, 3, 500, [1], 20, 0, 0.25)
    return bench.schedule.Results(plan, {measure: rounds})


def test_the_command_takes_every_measure(tmp_path: Path) -> None:
    files = "--json", tmp_path / "raw.json", "--plot", tmp_path / "cpu.svg"
    done = desk("--seconds", "0.3", "--model-seconds", "0.025", "--rounds", "2", "--trial", "1", "5", *files)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| Bare aiohttp loop |") == 6  # four measures and two trials
    assert "Hardware:" in done.stdout
    assert "Elenco's ratios" not in done.stdout
    assert "Bare aiohttp loop" in ElementTree.parse(tmp_path / "cpu.svg").getroot().itertext()

    raw = json.loads((tmp_path / "raw.json").read_text())
    for measure in ("busy", "streaming"):
        costs = raw["trials"][measure]["floor"]
        chosen = [each["load"]["in_flight"] for each in raw["rounds"][measure]["floor"]]
        assert chosen == [int(min(costs, key=costs.get))] * 2
    assert [each["sessions"] for each in raw["rounds"]["paced"]["floor"]] == [14, 14]
    assert all(len(each["latencies_ms"]) == each["sessions"] for each in raw["rounds"]["lone"]["floor"])


@pytest.mark.ray
def test_a_gateway_holds_its_streams_and_all_finish() -> None:
    command = [sys.executable, BENCHMARKS / "gateway.py", "--quick", "--only", "streams"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| 100 streams open at once, and all finished" in done.stdout and "| not judged |" in done.stdout


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--seconds 0", "above 0"),
        ("--measure lone --plot cpu.svg", "draws the busy measure"),
        ("--json missing/raw.json", "cannot be written"),
    ],
)
def test_impossible_options_are_refused(options: str, complaint: str) -> None:
    done = desk(*options.split())
    assert done.returncode == 2
    assert complaint in done.stderr


@pytest.mark.parametrize(("expected", "stream"), [("expected_answer", False), ("expected_stream", True)])
def test_a_wrong_answer_fails_the_run(
    bench: SimpleNamespace, monkeypatch: pytest.MonkeyPatch, expected: str, stream: bool
) -> None:
    right = getattr(bench.workload, expected)
    monkeypatch.setattr(bench.workload, expected, lambda n: "other" if n == 2 else right(n))
    with pytest.raises(bench.checks.BenchmarkError, match="session 2 answered"):
        run_floor(bench, stream=stream)


def test_a_wrong_call_count_fails_the_run(bench: SimpleNamespace, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(bench.workload, "CALLS_PER_SESSION", 3)
    with pytest.raises(bench.checks.BenchmarkError, match="4 model calls, not 3"):
        run_floor(bench)


def test_a_store_that_was_never_written_fails_the_run(bench: SimpleNamespace) -> None:
    with pytest.raises(bench.checks.BenchmarkError, match="session 0 is not in its store"):
        run_floor(bench, store=True)


def test_a_store_must_hold_every_answer(bench: SimpleNamespace, tmp_path: Path) -> None:
    first, second = map(bench.workload.expected_answer, range(2))
    with closing(sqlite3.connect(tmp_path / "desk.db")) as store, store:
        store.execute("CREATE TABLE turns AS SELECT ?, ?", (first, b"\xd9" + second.encode()))
    with pytest.raises(bench.checks.BenchmarkError, match="session 2 is not"):
        bench.checks.check_store(tmp_path / "desk.db", range(3))


def test_an_answer_is_found_inside_base64(bench: SimpleNamespace) -> None:
    rows = [("not base64", base64.b64encode(bench.workload.expected_answer(0).encode()).decode())]
    with pytest.raises(bench.checks.BenchmarkError, match="session 1 is not"):
        bench.checks.check_rows(rows, range(2))


def test_a_missing_answer_is_refused(bench: SimpleNamespace) -> None:
    with pytest.raises(bench.checks.BenchmarkError, match="session 1 answered None"):
        bench.checks.check_answers({0: "0"}, range(2), str)


@pytest.mark.parametrize("calls", [{0: 4}, {0: 3, 1: 5}, {0: 4, 1: 4, 2: 4}])
def test_calls_are_checked_for_each_session(bench: SimpleNamespace, calls: dict[int, int]) -> None:
    with pytest.raises(bench.checks.BenchmarkError, match="model calls"):
        bench.checks.check_calls(calls, range(2))


def test_ratios_are_taken_within_rounds(bench: SimpleNamespace) -> None:
    costs = {"elenco": [4, 9, 6], "agno-stock": [10, 20, 10], "langgraph-sqlite": [20] * 3}
    text = bench.report.render(results(bench, "busy", costs))
    assert "| Agno, stock, in memory | 0.450 (0.400 to 0.600) | 0.400, 0.450, 0.600 |" in text
    assert "| LangGraph supervisor, SQLite | 0.300 (0.200 to 0.450) | 0.200, 0.450, 0.300 |" in text


def test_a_contender_that_falls_behind_has_no_paced_figure(bench: SimpleNamespace) -> None:
    text = bench.report.render(results(bench, "paced", {"elenco": [20], "agno-stock": [20], "agno": [15]}))
    assert "| Agno, stock, in memory | 20.00 | 1.00 | 20.0 |" in text
    assert "| Agno, tuned, in memory | not sustained | - | 15.0 |" in text
    assert "a second | Agno, stock" in text and "a second | Agno, tuned" not in text


async def test_paced_sessions_do_not_wait_for_each_other(bench: SimpleNamespace) -> None:
    everyone = asyncio.Barrier(5)
    async with asyncio.timeout(5):
        done = await bench.loads.drive(lambda *_: everyone.wait(), bench.loads.Load(0.05, rate=100), 7)
    assert sorted(session for session, _, _ in done) == [7, 8, 9, 10, 11]


def growth(*options: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, BENCHMARKS / "growth.py", "--stores", "sqlite", "--only", "nested", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_growth_gives_both_sizes_and_their_ratio() -> None:
    done = growth("--scale", "0.1")
    assert done.returncode == 0, done.stderr
    small, large, ratio = (row.split(" | ") for row in done.stdout.splitlines() if row.startswith("| nested"))
    assert [small[1], large[1]] == ["60,000 bytes of output", "600,000 bytes of output"]
    assert (stored := float(large[4].split()[0])) >= 0.6  # MB, of an output that cannot be compressed
    assert float(ratio[4].strip("*")) == pytest.approx(stored / float(small[4].split()[0]), rel=0.1)


def test_a_work_that_does_not_end_has_no_figures() -> None:
    done = growth("--timeout", "0.001")
    assert done.returncode == 1
    assert done.stdout.count("| failed |") == 2 and "Ratio" not in done.stdout


def test_the_proxy_holds_requests_and_keeps_their_order(bench: SimpleNamespace) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        bench.cluster_meter.delay_proxy(listener.getsockname()[1]) as proxy,
        socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client,
        listener.accept()[0] as server,
    ):
        proxy.set_delay(3_600_000)
        client.sendall(b"first ")
        server.sendall(b"reply")
        assert client.recv(5, socket.MSG_WAITALL) == b"reply"
        with pytest.raises(BlockingIOError):
            server.recv(1, socket.MSG_DONTWAIT)
        proxy.set_delay(0)
        client.sendall(b"second")
        client.close()
        assert server.recv(100, socket.MSG_WAITALL) == b"first second"


@pytest.mark.parametrize(
    ("changes", "shards", "rate", "limit"),
    [
        ({}, 400, 20_000, "the nodes' cores"),
        # With n shards, 400 - 0.4 n cores serve sessions of 20 ms, and the shards take 50 n of them.
        ({"idle_link": 0.0005}, 286, 14_280, "the nodes' cores"),
        ({"commits": 10}, 160, 8_000, "PostgreSQL's commits"),
        ({"wal_bytes": 100_000}, 100, 5_000, "PostgreSQL's WAL"),
        ({"postgresql": 0.048}, 40, 2_000, "PostgreSQL's cores"),
        ({"shard_rate": 5}, 1_024, 5_120, "the shards, at the measured rate"),
    ],
)
def test_the_estimate_stops_at_what_runs_out_first(
    bench: SimpleNamespace, changes: dict[str, float], shards: int, rate: float, limit: str
) -> None:
    free = dict.fromkeys(bench.estimate.Costs._fields, 0)
    costs = bench.estimate.Costs(**free | {"shard_rate": 50, "host": 0.015, "shard": 0.005} | changes)
    found = bench.estimate.best(costs, bench.estimate.Server(cores=96, commits=80_000, wal_bytes=500e6))
    assert (found.shards, found.rate, found.limit) == (shards, pytest.approx(rate), limit)
