"""A test's course over time, in a bounded number of points. There is no I/O here."""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import asdict

from elenco.cluster.devtools.loadtest.measure.tally import Histogram
from elenco.cluster.devtools.loadtest.report.figures import Counts, Point

MAX_POINTS = 600


@dataclass
class Slice:
    """What was measured in the `seconds` up to `at`, in a form that can be merged."""

    at: float
    seconds: float
    runs: Counts
    in_flight: int
    latency: Histogram
    tokens: Counter[str]
    cpu_seconds: dict[str, float]
    memory_bytes: dict[str, float]

    def absorb(self, later: "Slice") -> None:
        """Extend this slice with the one that follows it."""
        self.at, self.seconds = later.at, self.seconds + later.seconds
        self.runs = Counts(**{name: n + getattr(later.runs, name) for name, n in asdict(self.runs).items()})
        self.in_flight = max(self.in_flight, later.in_flight)
        self.latency.merge(later.latency)
        self.tokens.update(later.tokens)
        for role, seconds in later.cpu_seconds.items():
            self.cpu_seconds[role] = self.cpu_seconds.get(role, 0) + seconds
        for role, size in later.memory_bytes.items():
            self.memory_bytes[role] = max(self.memory_bytes.get(role, 0), size)

    def point(self) -> Point:
        """The slice as the report holds it."""
        return Point(
            at=self.at,
            seconds=self.seconds,
            runs=self.runs,
            in_flight=self.in_flight,
            latency=self.latency.spread(),
            input_tokens=self.tokens["input"],
            output_tokens=self.tokens["output"],
            cpu={role: seconds / self.seconds for role, seconds in self.cpu_seconds.items()},
            memory_bytes=self.memory_bytes,
        )


class Timeline:
    """When it is full, neighbours are joined, so a longer test has wider points."""

    def __init__(self, width: float) -> None:
        self._width = width
        self._slices: list[Slice] = []

    def add(self, piece: Slice, *, last: bool = False) -> None:
        """Append a slice, or merge it into the one before if either is too short."""
        slices = self._slices
        # A rate over a moment would be mostly noise.
        sliver = last and piece.seconds < self._width / 2
        if slices and (sliver or slices[-1].seconds < 0.75 * self._width):
            slices[-1].absorb(piece)
            return
        if len(slices) == MAX_POINTS:
            for earlier, later in zip(slices[::2], slices[1::2], strict=True):
                earlier.absorb(later)
            slices[:], self._width = slices[::2], 2 * self._width
        slices.append(piece)

    def points(self) -> list[Point]:
        return [piece.point() for piece in self._slices]
