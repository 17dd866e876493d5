"""How much of a message's time is the runtime's own."""

from time import perf_counter


class Stopwatch:
    """Runs from its making. Enter it for a step's work or a child's, of which several may overlap."""

    __slots__ = ("_began", "_depth", "_left", "_outside")

    def __init__(self) -> None:
        self._began = self._left = perf_counter()
        self._outside = 0.0
        self._depth = 0

    def __enter__(self) -> None:
        if not self._depth:
            self._left = perf_counter()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._outside += perf_counter() - self._left

    def read(self) -> tuple[float, float]:
        """The seconds so far, and how many of them were spent on neither."""
        now = perf_counter()
        return now - self._began, (self._left if self._depth else now) - self._began - self._outside
