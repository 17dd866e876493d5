"""The search for the highest rate that holds. There is no I/O here."""

import math
from collections.abc import Mapping

from elenco.cluster.devtools.loadtest.plan import MAX_RATE, MIN_RATE

MAX_STEPS = 24
#: The search ends when the lowest rate that failed is within this factor of the highest that held.
PRECISION_FACTOR = 1.1
MAX_HALVINGS = 3


def next_rate(held: Mapping[float, bool], most: float | None) -> float | None:
    """Double until a rate fails, and then bisect. `held` tells of each rate that has been tried."""
    good = max((rate for rate in held if held[rate]), default=None)
    bad = min((rate for rate in held if not held[rate]), default=math.inf)
    if good is None:
        rate = max(bad / 2, MIN_RATE) if len(held) <= MAX_HALVINGS else None
    elif bad == math.inf:
        rate = min(2 * good, most or MAX_RATE)
    else:
        rate = float(f"{math.sqrt(good * bad):.3g}") if bad > PRECISION_FACTOR * good else None
    return None if rate in held or len(held) >= MAX_STEPS else rate
