"""Counts runs and their times in bounded memory. There is no I/O here."""

import math
from collections import Counter
from random import Random
from typing import Generic, TypeVar

from ddsketch import DDSketch

from elenco.cluster.devtools.loadtest.load.target import Outcome, Tree
from elenco.cluster.devtools.loadtest.report.figures import Counts, Spread

MAX_ERRORS, MAX_ERROR_LENGTH = 20, 400
OTHER_ERRORS = "(other errors)"

T = TypeVar("T")


class Histogram:
    """A sketch of durations, whose percentiles are within 1% of the true ones."""

    def __init__(self) -> None:
        self._sketch = DDSketch(0.01)
        self._max = 0.0

    def add(self, seconds: float) -> None:
        self._sketch.add(max(seconds, 1e-6))
        self._max = max(self._max, seconds)

    def merge(self, other: "Histogram") -> None:
        self._sketch.merge(other._sketch)
        self._max = max(self._max, other._max)

    def spread(self) -> Spread | None:
        """The mean, the percentiles and the maximum. None if it is empty."""
        if not self._sketch.count:
            return None
        p50, p95, p99 = map(self._percentile, (50, 95, 99))
        return Spread(self._sketch.avg, p50, p95, p99, self._max)

    def _percentile(self, percent: int) -> float:
        """By nearest rank. The sketch rounds ranks down, which would hide the slowest of a few runs."""
        count = self._sketch.count
        rank = math.ceil(count * percent / 100) - 0.5
        return min(self._max, self._sketch.get_quantile_value(min(1, rank / max(1, count - 1))) or 0)


class Sample(Generic[T]):
    """A reservoir sample: at most `size` of the items added, each as likely as any other."""

    def __init__(self, size: int) -> None:
        self.items: list[T] = []
        self._size, self._seen, self._random = size, 0, Random(0)

    def add(self, item: T) -> None:
        self._seen += 1
        if self._seen <= self._size:
            self.items.append(item)
        elif (place := int(self._random.random() * self._seen)) < self._size:
            self.items[place] = item


class Tally:
    """A `Listener` that keeps counts, histograms, and samples of the given sizes."""

    def __init__(self, *, timings: int = 0, results: int = 0) -> None:
        #: When runs were due, and their trees, each with the run's latency.
        self.timings: Sample[tuple[float, float]] = Sample(timings)
        self.results: Sample[tuple[Tree, float]] = Sample(results)
        self.runs = Counts()
        self.latency, self.first_text, self.lateness = Histogram(), Histogram(), Histogram()
        self.errors: Counter[str] = Counter()
        self.last_end = 0.0

    def started(self, lateness: float) -> None:
        self.runs.started += 1
        self.lateness.add(lateness)

    def missed(self, runs: int) -> None:
        self.runs.missed += runs

    def ended(self, outcome: Outcome, scheduled: float, now: float) -> None:
        self.last_end = now
        if outcome.status in ("completed", "timed_out"):  # without the latter, the slowest would not count
            self.latency.add(now - scheduled)
            self.timings.add((scheduled, now - scheduled))
        if outcome.tree:
            self.results.add((outcome.tree, now - scheduled))
        if outcome.first_text is not None:
            self.first_text.add(outcome.first_text - scheduled)
        if outcome.status == "completed":
            self.runs.completed += 1
        elif outcome.status == "refused":
            self.runs.refused += 1
        else:
            self.runs.failed += 1
            self.runs.timed_out += outcome.status == "timed_out"
            error = outcome.error[:MAX_ERROR_LENGTH].encode(errors="backslashreplace").decode()
            self.errors[error if error in self.errors or len(self.errors) < MAX_ERRORS else OTHER_ERRORS] += 1
