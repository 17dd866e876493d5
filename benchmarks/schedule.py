"""What is measured, on whom, for how long and in what order."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import harness
from checks import BenchmarkError
from harness import Measurement
from lineup import LINEUP, OURS
from loads import Load

MEASURES = ("busy", "lone", "paced", "streaming")
_CLOSED_LOOPS = ("busy", "streaming")
_IDLE_GAP = 0.02
_HOPELESS_SHARE = 0.7  # of the paced rate: a contender that ends below it is not paced again


@dataclass(frozen=True)
class Plan:
    names: Sequence[str]
    measures: Sequence[str]
    seconds: float
    rounds: int
    in_flight: int  # Elenco's
    trial: Sequence[int]  # the others' choices, rising
    rate: float
    chunk_ms: float
    model_seconds: float  # of a call in the paced measure

    def measures_of(self, name: str) -> list[str]:
        return [each for each in self.measures if each != "streaming" or LINEUP[name].streams]


@dataclass
class Results:
    """Both tables are by measure, then by contender."""

    plan: Plan
    rounds: dict[str, dict[str, list[Measurement]]] = field(default_factory=dict)
    trials: dict[str, dict[str, dict[int, float]]] = field(default_factory=dict)  # CPU ms by concurrency
    versions: dict[str, dict[str, str]] = field(default_factory=dict)


def run(plan: Plan) -> Results:
    results = Results(plan)
    names = [name for name in plan.names if plan.measures_of(name)]
    with harness.model_server(plan.chunk_ms / 1000) as url:
        for name in names:
            _try_concurrencies(name, url, results)
        for number in range(plan.rounds):
            first = number * max(1, len(names) // plan.rounds) % len(names)
            for name in names[first:] + names[:first]:
                _take_turn(name, url, results, number + 1)
    return results


def _try_concurrencies(name: str, url: str, results: Results) -> None:
    plan = results.plan
    measures = [each for each in plan.measures_of(name) if each in _CLOSED_LOOPS]
    if name == OURS or len(plan.trial) == 1 or not measures:
        return
    with _running(name, url) as contender:
        for measure in measures:
            load = Load(plan.seconds / 3, stream=measure == "streaming")
            contender.measure(replace(load, seconds=plan.seconds / 10))
            costs = results.trials.setdefault(measure, {})[name] = {}
            for in_flight in plan.trial:
                if costs and in_flight * min(costs.values()) / 1000 > 3 * plan.seconds:
                    break  # one session each would take too long
                contender.measure(replace(load, in_flight=in_flight, seconds=0))  # opens every connection
                costs[in_flight] = contender.measure(replace(load, in_flight=in_flight)).cpu_ms
                _say(f"Trial, {name}, {measure}, {in_flight} in flight: {costs[in_flight]:.2f} CPU ms")


def _take_turn(name: str, url: str, results: Results, number: int) -> None:
    """In a new process each round, so that no store grows and no idle Ray runs beside a peer."""
    with _running(name, url) as contender:
        results.versions[name] = contender.versions
        for measure in results.plan.measures_of(name):
            load = _load(measure, name, results)
            earlier = results.rounds.get(measure, {}).get(name, [])
            if any(each.sessions_per_second < _HOPELESS_SHARE * load.rate for each in earlier):
                continue
            # The warm-up opens every connection.
            contender.measure(replace(load, seconds=load.seconds / 10, model_seconds=0))
            taken = contender.measure(load)
            results.rounds.setdefault(measure, {}).setdefault(name, []).append(taken)
            _say(f"Round {number}, {name}, {measure}: {taken.cpu_ms:.2f} CPU ms, {taken.sessions} sessions")


def _load(measure: str, name: str, results: Results) -> Load:
    plan = results.plan
    if measure == "lone":
        return Load(plan.seconds, gap=_IDLE_GAP)
    if measure == "paced":
        steady = Load(2 * plan.seconds, rate=plan.rate, model_seconds=plan.model_seconds)
        return replace(steady, seconds=steady.ramp_seconds + steady.seconds)
    stream = measure == "streaming"
    if name == OURS:  # longer, since with so many in flight the first and last sessions would be most
        return Load(3 * plan.seconds, plan.in_flight, stream=stream)
    costs = results.trials.get(measure, {}).get(name)
    return Load(plan.seconds, min(costs, key=costs.__getitem__) if costs else plan.trial[0], stream=stream)


@contextmanager
def _running(name: str, url: str) -> Iterator[harness.Running]:
    try:
        with harness.running(LINEUP[name], url) as contender:
            yield contender
    except BenchmarkError as error:
        raise BenchmarkError(f"{name}: {error}") from error


def _say(progress: str) -> None:
    print(progress, file=sys.stderr)
