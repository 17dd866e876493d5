"""Measure what one session of the desk workload costs Elenco and its peers. README.md has the method."""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median

import environments
import figures
import plot
import report
import schedule
from checks import BenchmarkError
from lineup import LINEUP
from schedule import MEASURES, Plan

from elenco.cluster.runtime.tuning import allow_many_connections


def main() -> None:
    options, plan = _options()
    for name in plan.names:
        try:
            environments.python_for(LINEUP[name].environment)
            LINEUP[name].find_server()
        except BenchmarkError as error:
            sys.exit(f"{name}: {error}\nOr leave it out with --only.")
        except subprocess.CalledProcessError:
            sys.exit(f"{name}: its environment could not be installed. The error is above.")
    if options.install:
        return

    allow_many_connections()  # the server and the contenders inherit this
    try:
        results = schedule.run(plan)
    except BenchmarkError as error:
        sys.exit(str(error))
    print(report.render(results))
    if options.json:
        options.json.write_text(json.dumps(asdict(results) | {"hardware": report.hardware()}) + "\n")
    if options.plot:
        costs = {name: median(map(figures.cpu, rounds)) for name, rounds in results.rounds["busy"].items()}
        options.plot.write_text(plot.bar_chart(costs))


def _options() -> tuple[argparse.Namespace, Plan]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=LINEUP, default=list(LINEUP), metavar="NAME", help="contenders to run")
    add("--measure", nargs="+", choices=MEASURES, default=list(MEASURES), help="measures to take")
    add(
        "--seconds",
        type=float,
        default=2.5,
        help="of a measurement; twice when paced, and three times for Elenco under load",
    )
    add("--rounds", type=int, default=3, help="times that each contender runs")
    add("--in-flight", type=int, default=500, help="Elenco's sessions at once")
    add("--trial", nargs="+", type=int, default=[1, 10, 50, 200, 500], metavar="N", help="for the others")
    add("--rate", type=float, default=20, help="sessions a second in the paced measure")
    add("--model-seconds", type=float, default=0.25, help="of each model call in the paced measure")
    add("--chunk-ms", type=float, default=0, help="the model's pause between the chunks of a stream")
    add("--plot", type=Path, metavar="FILE", help="write an SVG chart of the busy measure")
    add("--json", type=Path, metavar="FILE", help="write the raw figures")
    add("--install", action="store_true", help="make the peers' environments, and stop")
    options = parser.parse_args()
    plan = Plan(
        names=[name for name in LINEUP if name in options.only],
        measures=[measure for measure in MEASURES if measure in options.measure],
        seconds=options.seconds,
        rounds=options.rounds,
        in_flight=options.in_flight,
        trial=sorted(set(options.trial)),
        rate=options.rate,
        chunk_ms=options.chunk_ms,
        model_seconds=options.model_seconds,
    )
    if not all(0 < n < math.inf for n in (plan.seconds, plan.rounds, plan.in_flight, plan.rate, *plan.trial)):
        parser.error("--seconds, --rounds, --in-flight, --trial and --rate must be above 0.")
    if not all(0 <= n < math.inf for n in (plan.chunk_ms, plan.model_seconds)):
        parser.error("--chunk-ms and --model-seconds must be 0 or more.")
    if not any(map(plan.measures_of, plan.names)):
        parser.error(f"only these stream: {', '.join(name for name in LINEUP if LINEUP[name].streams)}.")
    if options.plot and "busy" not in plan.measures:
        parser.error("--plot draws the busy measure. Add it to --measure.")
    for path in (options.plot, options.json):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{path} cannot be written. Name a file in a folder that exists.")
    return options, plan


if __name__ == "__main__":
    main()
