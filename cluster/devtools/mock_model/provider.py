"""What becomes of each request: refused, failed, or answered after a wait. There is no I/O here."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass
from random import Random

from msgspec import Struct

from elenco.cluster.devtools.mock_model.profile import Profile

#: How much of a minute's quota may be spent at once, in seconds of it.
BURST_SECONDS = 1.0
MAX_REMEMBERED_REQUESTS = 50_000
FAILURE = "a simulated failure"


class Stats(Struct):
    """What the server has done since it started. `GET /v1/stats` gives this."""

    profile: Profile
    requests: int = 0
    rate_limited: int = 0
    failed: int = 0
    answered: int = 0
    planned_seconds: float = 0  # what the answers were meant to take
    late_seconds: float = 0  # what they took beyond that
    cpu_seconds: float = 0
    memory_bytes: float = 0


@dataclass(frozen=True, slots=True)
class Admission:
    """Whether a request is rate limited, fails, or is answered after `first_token` seconds."""

    retry_after: float = 0  # above 0 if the quota refuses it
    fails: bool = False
    first_token: float = 0


class _TokenBucket:
    """Refills evenly. The request that empties it may overdraw, so that no size is refused for ever."""

    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0
        self._full_at = 0.0

    def wait(self, now: float) -> float:
        return max(0, self._full_at - now - BURST_SECONDS)

    def spend(self, now: float, amount: int) -> None:
        self._full_at = max(self._full_at, now) + amount * self._seconds_each


class Provider:
    """Applies a profile's quota, error rate and latency."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._requests, self._tokens = _TokenBucket(profile.quota_rpm), _TokenBucket(profile.quota_tpm)
        self._seen: OrderedDict[bytes, int] = OrderedDict()

    def admit(self, body: bytes, tokens: int, now: float) -> Admission:
        """Decide what becomes of a request, and charge it to the quota."""
        if wait := max(self._requests.wait(now), self._tokens.wait(now)):
            return Admission(retry_after=wait)
        self._requests.spend(now, 1)
        random = self._random_for(body)
        if random.random() < self._profile.error_rate:
            return Admission(fails=True)
        self._tokens.spend(now, tokens)
        return Admission(first_token=self._profile.first_token(random))

    def _random_for(self, body: bytes) -> Random:
        """Seeded by the body, so the order of arrival does not matter. Each retry gets another seed."""
        key = hashlib.sha256(body).digest()[:12]
        self._seen[key] = times = self._seen.pop(key, 0) + 1
        if len(self._seen) > MAX_REMEMBERED_REQUESTS:
            self._seen.popitem(last=False)
        return Random(b"%d %d %s" % (self._profile.seed, times, key))
