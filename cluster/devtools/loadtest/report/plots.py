"""The geometry of a line plot. The page's template draws it. There is no I/O here."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 520, 220
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 14, 10, HEIGHT - 26
#: A value may rise this far above the top tick, rather than add another.
_HEADROOM_FACTOR = 1.02

Unit = Callable[[float], str]


@dataclass(frozen=True)
class Series:
    """The values of one line, before they are scaled."""

    label: str
    colour: str  # a class of the page's style
    values: Sequence[float | None]


@dataclass(frozen=True)
class Line:
    """A series in SVG coordinates."""

    label: str
    colour: str
    path: str
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    """Everything that the template needs to draw one plot."""

    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    #: Left edge, width and text of each strip that tells its values when pointed at.
    strips: list[tuple[float, float, str]]
    marks: list[tuple[float, str]]
    shaded: float  # the width of the warm-up


def ticks(most: float, steps: int) -> list[float]:
    """Round values from 0 to at least `most`."""
    rough = (most or 1) / steps
    power = 10 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough * (1 - 1e-9))
    return [round(number * step, 9) for number in range(math.ceil((most or 1) / step - 1e-9) + 1)]


def plot(
    title: str,
    xs: Sequence[float],
    series: Sequence[Series],
    x_unit: Unit,
    y_unit: Unit,
    *,
    marks: Sequence[tuple[float, str]] = (),
    shaded: float = 0,
) -> Plot:
    """A value of None leaves a gap."""
    widest = max(xs, default=0) or 1
    y_ticks = ticks(
        max((value or 0 for each in series for value in each.values), default=0) / _HEADROOM_FACTOR, 4
    )

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(1, x / widest), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * y / y_ticks[-1], 1)

    def line(each: Series) -> Line:
        points = [None if y is None else (across(x), up(y)) for x, y in zip(xs, each.values, strict=True)]
        runs = [list(filter(None, run)) for drawn, run in itertools.groupby(points, bool) if drawn]
        path = "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in run) for run in runs)
        dots = [point for run in runs if len(run) == 1 or len(xs) <= 16 for point in run]
        return Line(each.label, each.colour, path, dots)

    def told(number: int) -> str:
        known = ((each.label, each.values[number]) for each in series)
        return "\n".join([x_unit(xs[number]), *(f"{k}: {y_unit(v)}" for k, v in known if v is not None)])

    edges = [LEFT, *(across((a + b) / 2) for a, b in itertools.pairwise(xs)), RIGHT]
    return Plot(
        title,
        [line(each) for each in series],
        [(across(x), x_unit(x)) for x in ticks(widest, 7) if x <= widest],
        [(up(y), y_unit(y) if y else "0") for y in y_ticks],
        [(edges[n], round(edges[n + 1] - edges[n], 1), told(n)) for n in range(len(xs))],
        [(across(x), text) for x, text in marks],
        round(across(shaded) - LEFT, 1),
    )
