"""Figures as people read them."""

import math


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{min(6, 2 - math.floor(math.log10(abs(value))))}f}".rstrip("0").rstrip(".")


def seconds(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{number(value)} s" if value >= 0.9995 else f"{number(round(value * 1000, 2))} ms"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{number(float(f'{100 * share:.2g}'))}%"


def size(count: float) -> str:
    return f"{number(count / 1e9)} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
