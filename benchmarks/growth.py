"""Measure how cost grows with the work: each at two sizes, on both stores. README.md has the method."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace

import harness
import postgres
import report
from checks import BenchmarkError
from growth_meter import Cost
from growth_trials import REPEATS, WORKS

STORES = ("sqlite", "postgresql")
FACTOR = 10
HEADING = ["Work", "Size", "Seconds", "CPU seconds", "Stored, MB", "Written, MB", "Peak memory, MB"]
Parts = dict[str, Cost]  # a work's main part has no name


def measure(name: str, size: int, server: postgres.Server | None, options: argparse.Namespace) -> Parts:
    own = replace(server, database=f"{name}_{size}") if server else None
    if server and own:
        server.sql(f"CREATE DATABASE {own.database}")
    try:
        arguments = name, size, options.engine, asdict(own) if own else None
        found = harness.trial("growth_trials", "grow", *arguments, timeout=options.timeout)
    finally:
        if server and own:  # or its vacuum would be charged to the next work
            server.sql(f"DROP DATABASE {own.database} WITH (FORCE)")
    return {part: Cost(*cost) for part, cost in found.items()}


def rows(name: str, sizes: dict[int, Parts | None]) -> Iterator[list[str]]:
    """One for each size, and one for their ratio. A size that failed is None."""
    work = WORKS[name]
    for size, parts in sizes.items():
        cells = [f"{value:,.3f}" for value in parts[""]] if parts else ["failed", "-", "-", "-", "-"]
        if parts and work.payload_bytes:
            cells[2] += f" ({1e6 * parts[''].stored_mb / (size * work.payload_bytes):.1f} times the data)"
        yield [name, f"{size:,} {work.unit}", *cells]
    small, large = sizes.values()
    if small and large:
        yield [name, "**Ratio**", *_ratios(large[""], small[""])]
    if large and (after := large.get("small runs after")):
        label = f"{REPEATS} small runs after the larger, to those before"
        yield [name, label, *_ratios(after, large["small runs before"])]


def _ratios(cost: Cost, base: Cost) -> list[str]:
    return [f"**{a / b:.1f}**" if a >= 0 and b > 0 else "-" for a, b in zip(cost, base, strict=True)]


def main() -> None:
    options = _options()
    failures = 0
    for store in options.stores:
        table = [HEADING]
        with postgres.serving() if store == "postgresql" else nullcontext() as server:
            for name in options.only:
                small = max(1, round(WORKS[name].size * options.scale))
                sizes: dict[int, Parts | None] = dict.fromkeys([small, FACTOR * small])
                for size in sizes:
                    try:
                        sizes[size] = measure(name, size, server, options)
                    except BenchmarkError as error:
                        failures += 1
                        print(f"{name}, {size:,}, {store}: {error}", file=sys.stderr)
                table += rows(name, sizes)
        print(f"### {store}, on the {options.engine} engine\n\n{report.table(table)}\n", flush=True)
    print(f"- Hardware: {report.hardware()}")
    sys.exit(failures > 0)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKS, default=list(WORKS), help="works to measure")
    add("--stores", nargs="+", choices=STORES, default=list(STORES), help="stores to measure them on")
    add("--engine", choices=["inline", "ray"], default="inline", help="the runtime's engine")
    add("--scale", type=harness.positive, default=1, help="multiplies both sizes")
    add("--timeout", type=harness.positive, default=180, help="seconds after which one size has failed")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
