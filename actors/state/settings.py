"""The bounds that a state actor keeps."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Self

from elenco.actors.errors import DefinitionError
from elenco.actors.protocol.shards import MAX_SHARDS, WHOLE, Shard

MAX_QUEUED_PER_SESSION = 1_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    root: str
    store: str
    max_runs: int
    max_restarts: int
    history_turns: int
    host_timeout: float
    pause_timeout: float | None = None
    retention: float | None = None
    shard: Shard = WHOLE
    #: The name under which this state actor, and any process that replaces it, owns runs.
    owner: str = field(default_factory=lambda: uuid.uuid4().hex)

    def divided(self, shards: int) -> list[Self]:
        """The settings of each shard."""
        if shards > MAX_SHARDS:
            raise DefinitionError(f"state_shards={shards} is past the most, {MAX_SHARDS}.", place="Runtime")
        share = -(-self.max_runs // shards)
        return [
            replace(self, shard=Shard(number, shards), owner=f"{self.owner}-{number}", max_runs=share)
            for number in range(shards)
        ]
