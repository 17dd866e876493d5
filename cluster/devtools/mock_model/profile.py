"""How the simulated model behaves: its speed, its failures and its quota."""

import math
from random import Random
from statistics import NormalDist

from msgspec import Struct

from elenco.actors.errors import DefinitionError

MAX_SECONDS = 86_400
MAX_REPLY_TOKENS = 100_000
_Z99 = NormalDist().inv_cdf(0.99)


def require_between(option: str, value: float | None, low: float, high: float) -> None:
    """Raise `DefinitionError` for a value out of range, or NaN. None, an option left out, passes."""
    if value is not None and not low <= value <= high:
        raise DefinitionError(
            f"{value} is out of range. Give a number from {low:,} to {high:,}.", place=option
        )


class Profile(Struct, frozen=True, kw_only=True):
    """By default it answers at once, never fails, and repeats all that it was told."""

    seed: int = 0
    latency: float = 0  # the median wait for the first token
    latency_p99: float | None = None
    tokens_per_second: float = 0
    reply_tokens: int | None = None
    error_rate: float = 0
    quota_rpm: float | None = None
    quota_tpm: float | None = None

    def __post_init__(self) -> None:
        require_between("--seed", self.seed, 0, 2**63 - 1)
        require_between("--latency", self.latency, 0, MAX_SECONDS)
        require_between("--latency-p99", self.latency_p99, self.latency, 100 * self.latency)
        if self.tokens_per_second:
            require_between("--tokens-per-second", self.tokens_per_second, 0.01, 10**9)
        require_between("--reply-tokens", self.reply_tokens, 1, MAX_REPLY_TOKENS)
        require_between("--error-rate", self.error_rate, 0, 1)
        require_between("--quota-rpm", self.quota_rpm, 1, 10**12)
        require_between("--quota-tpm", self.quota_tpm, 1, 10**12)

    def first_token(self, random: Random) -> float:
        """Seconds, from the log-normal distribution that has our median and our 99th percentile."""
        if not (self.latency and self.latency_p99):
            return self.latency
        return self.latency * random.lognormvariate(0, math.log(self.latency_p99 / self.latency) / _Z99)

    def writing(self, tokens: float) -> float:
        """The seconds that it takes to write this many tokens."""
        return tokens / self.tokens_per_second if self.tokens_per_second else 0
