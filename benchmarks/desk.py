"""Measure the CPU that one session of the desk workload costs each contender. README.md has the method."""

import argparse
import resource
import subprocess
import sys
from contextlib import suppress

import environments
import harness
import report

CONTENDERS = ("floor", "agno", "elenco")


def main() -> None:
    options = _options()
    names = list(dict.fromkeys(options.only))
    for name in names:
        try:
            environments.python_for(name)
        except subprocess.CalledProcessError:
            sys.exit(f"{name}: its environment could not be installed. The error is above.")
    if options.install:
        return

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each call in flight holds a socket
    results = _run(names, options.rounds, options.sessions, options.in_flight)
    print(f"Sessions: {options.sessions}. In flight: {options.in_flight}. Rounds: {options.rounds}.")
    print(f"Medians, with the range.\n\n{report.render(results)}")


def _run(
    names: list[str], rounds: int, sessions: int, in_flight: int
) -> dict[str, list[harness.Measurement]]:
    results: dict[str, list[harness.Measurement]] = {name: [] for name in names}
    with harness.model_server() as url:
        for number in range(rounds):
            first = number % len(names)  # each takes its turn to go first
            for name in names[first:] + names[:first]:
                try:
                    result = harness.measure(name, url, sessions=sessions, in_flight=in_flight)
                except harness.BenchmarkError as error:
                    sys.exit(f"{name}: {error}")
                results[name].append(result)
                print(f"Round {number + 1}, {name}: {result.cpu_ms:.2f} CPU ms per session", file=sys.stderr)
    return results


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--in-flight", type=int, default=500, help="sessions at once")
    parser.add_argument("--sessions", type=int, default=3000, help="sessions measured in each round")
    parser.add_argument("--rounds", type=int, default=3, help="times that each contender runs")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="contenders to run")
    parser.add_argument("--install", action="store_true", help="make the peers' environments, and stop")
    options = parser.parse_args()
    if min(options.in_flight, options.sessions, options.rounds) < 1:
        parser.error("--in-flight, --sessions and --rounds must be at least 1.")
    if options.sessions < options.in_flight:
        parser.error(f"{options.sessions} sessions cannot keep {options.in_flight} in flight.")
    return options


if __name__ == "__main__":
    main()
