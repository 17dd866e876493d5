"""Which stage is a test's result, and whether it passed. There is no I/O here."""

from collections.abc import Sequence

from elenco.cluster.devtools.loadtest.plan import Plan
from elenco.cluster.devtools.loadtest.report import thresholds
from elenco.cluster.devtools.loadtest.report.figures import Check, Stage


def decisive(stages: Sequence[Stage]) -> tuple[int, int]:
    """The stage that is the result, and the one that shows the bottleneck."""

    def ranked(held: bool) -> list[int]:
        return sorted(
            (n for n, each in enumerate(stages) if each.held is held), key=lambda n: stages[n].rate or 0
        )

    good, bad, last = ranked(True)[-1:], ranked(False)[:1], [len(stages) - 1]
    return (good or bad or last)[0], (bad or good or last)[0]


def judged(result: Stage, plan: Plan) -> tuple[list[Check], bool]:
    """A test in which no run completed fails whatever its thresholds, as does a ramp with no rate."""
    checks = thresholds.checks(result, thresholds.with_defaults(plan.thresholds))
    return checks, result.runs.completed > 0 and result.held is not False and all(c.met for c in checks)
