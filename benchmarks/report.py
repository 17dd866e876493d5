"""Measurements as Markdown, with the hardware and the versions that gave them."""

import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import psutil
from harness import Measurement


def render(results: Mapping[str, Sequence[Measurement]]) -> str:
    lines = [
        "| Contender | CPU ms per session | Ratio to Agno | Sessions per second | Memory, MB | Processes |",
        "|---|---|---|---|---|---|",
    ]
    for name, rounds in results.items():
        # Within a round, so that a machine that drifts moves both sides.
        pairs = zip(rounds, results.get("agno", ()), strict=False)
        cells = [
            name,
            _spread([each.cpu_ms for each in rounds], 2),
            _spread([own.cpu_ms / agno.cpu_ms for own, agno in pairs if agno.cpu_ms], 2),
            _spread([each.sessions_per_second for each in rounds], 0),
            _spread([each.memory_mb for each in rounds], 0),
            str(max(each.processes for each in rounds)),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", f"- Hardware: {_hardware()}"]
    for name, rounds in results.items():
        lines.append(f"- {name}: {', '.join(map(' '.join, rounds[0].versions.items()))}")
    return "\n".join(lines)


def _spread(values: Sequence[float], digits: int) -> str:
    if not values:
        return "-"
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return (
        f"{named[1] if named else platform.machine()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()} {platform.release()}"
    )
