"""One process's metrics. Every label is bounded by the topology, never by sessions."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric

from elenco.actors.observer import Observer
from elenco.actors.protocol.records import UNFINISHED, Record, Status
from elenco.actors.protocol.wire import SPAWNED

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_LAG_INTERVAL = 0.25


class Meter(Observer):
    def __init__(self, host: str, *, counts_runs: bool = True) -> None:
        self._host = host
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"elenco_{name}", text, labels, registry=registry)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"elenco_{name}_seconds", text, labels, registry=registry, buckets=_BUCKETS)

        depth = Gauge("elenco_mailbox_depth", "Messages waiting in a mailbox.", ["actor"], registry=registry)
        self._depth = cache(depth.labels)
        self._wait = cache(
            seconds("mailbox_wait", "From sending a message to the start of work.", "actor").labels
        )
        self._model = cache(seconds("model", "Model calls, with their retries.", "actor", "status").labels)
        self._tool = cache(seconds("tool", "Tool calls.", "actor", "tool", "status").labels)
        self._tokens = cache(counter("tokens", "Tokens that models reported.", "actor", "direction").labels)
        self._lag = seconds("event_loop_lag", "How late the process's event loop wakes.")
        if counts_runs:
            self._runs = counter("runs", "Runs that ended.", "status")
            self._run = seconds("run", "A run's time at work, without queues and pauses.")
            self._restarts = counter("restarts", "Processes that were replaced.", "restarted")
            self._commits = counter("store_commits", "Transactions that added to the journal.")
            self._records = counter("store_records", "Records added to the journal.")
            self._commit = seconds("store_commit", "One transaction, with its sync.")
            for status in set(get_args(Status)) - set(UNFINISHED):
                self._runs.labels(status)

    def collect(self) -> list[Metric]:
        """Each sample names its host. Were they summed here, one host's restart would bend every rate."""
        metrics = list(self._registry.collect())
        for metric in metrics:
            metric.samples = [
                sample._replace(labels={**sample.labels, "host": self._host})
                for sample in metric.samples
                if not sample.name.endswith("_created")
            ]
        return metrics

    @contextmanager
    def watching_loop(self) -> Iterator[None]:
        task = asyncio.create_task(self._watch_loop())
        try:
            yield
        finally:
            task.cancel()

    async def _watch_loop(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            due = clock() + _LAG_INTERVAL
            await asyncio.sleep(_LAG_INTERVAL)
            self._lag.observe(max(0.0, clock() - due))

    def mailbox_changed(self, mailbox: str, depth: int) -> None:
        self._depth(mailbox).set(depth)

    def message_taken(self, mailbox: str, waited: float) -> None:
        self._wait(mailbox).observe(waited)

    def step_ended(self, mailbox: str, record: Record, seconds: float) -> None:
        if record.kind == "model":
            self._model(mailbox, record.status()).observe(seconds)
        elif record.kind == "tool":
            self._tool(mailbox, SPAWNED if mailbox == SPAWNED else record.name, record.status()).observe(
                seconds
            )

    def spent(self, mailbox: str, usage: dict[str, int]) -> None:
        for direction in ("input", "output"):
            self._tokens(mailbox, direction).inc(usage.get(f"{direction}_tokens", 0))

    def run_ended(self, status: str, seconds: float) -> None:
        self._runs.labels(status).inc()
        self._run.observe(seconds)

    def host_restarted(self, name: str) -> None:
        self._restarts.labels(name).inc()

    def committed(self, records: int, seconds: float) -> None:
        self._commits.inc()
        self._records.inc(records)
        self._commit.observe(seconds)
