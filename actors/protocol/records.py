"""The journal's records. A run is a list of these and nothing else.

Records are stored as msgpack arrays, so fields may be added at the end, with a default, and never
removed or reordered.
"""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from msgspec import Struct

from elenco.actors import errors
from elenco.actors.protocol import values
from elenco.actors.protocol.failures import Failure

FORMAT = 2
MAX_DEPTH = 128  # a run's tree is walked by recursion
#: Money is counted as `nanocost`, in billionths, so that its sums are exact.
NANO = 10**9

#: Positions are dotted paths in the call tree. A call is named by the position of its `ask`.
ROOT = "0"

Status = Literal["queued", "running", "paused", "completed", "failed", "cancelled", "limit_reached"]
UNSETTLED = ("queued", "running")
UNFINISHED = (*UNSETTLED, "paused")

#: The kind of the pause that parks a run whose code no longer matches its journal.
REPLAY_ERROR = "replay_error"
#: What an answer to a pause may bring beside yes or no.
Takes = Literal["value", "arguments", "nothing"]


class Act(IntEnum):
    STATUS = 0  # the run of root `kind` became `name`; `value` lists its pauses, or if queued is its input
    CALLED = 1  # `call` asked the actor at path `name`; `value` is the message
    RETURNED = 2  # the call at `position` ended with `value` or `fault`
    BEGAN = 3  # a step started; `value` holds its details
    ENDED = 4  # that step ended with `value` or `fault`
    CHANGED = 5  # the state operation `kind` on key `name` gave `value`
    EMITTED = 6  # an event of type `name`
    STREAMED = 7  # a piece of text, or with `name` set, the withdrawal of the step's text so far
    PAUSED = 8  # a person was asked
    ANSWERED = 9  # and replied
    SUSPENDED = 10  # the call unwound; `value` lists the pauses that it waits for
    RESUMED = 11  # the call was handed out again, as `attempt`, for the reason `name`
    SPENT = 12  # a step that is still at work used `usage`
    FAILED = 13  # the act of type `value` failed before it had a record of its outcome
    HOOKED = 14  # this attempt runs under hooks; `value` has their number for each moment


class Record(Struct, frozen=True, array_like=True, gc=False):
    act: Act
    position: str
    call: str  # the call that acted
    attempt: int  # that call's epoch: the state actor refuses a record from an earlier one
    at: float
    name: str = ""
    kind: str = ""
    value: bytes = values.NOTHING
    failure: Failure | None = None
    usage: dict[str, int] | None = None
    notes: bytes = values.NOTHING  # of a call that returned
    quiet: bool = False  # of a call whose events are kept from listeners
    timeout: float | None = None  # of a pause
    guarded: bool = False  # of a step that must not run again unless a person says so
    effect: bool = False  # of a step that acts on the world
    takes: Takes | None = None  # of a pause
    schema: bytes = values.NOTHING  # of the arguments that a pause takes
    continues: bool = False  # of a call that carries on its asker's turn
    screened: bytes | None = None  # of a call that returned: its message, if hooks changed that

    @property
    def pause_id(self) -> str:
        """Runs share positions, so a tag ties an answer to the very pause that was shown."""
        return f"{self.position}-{hashlib.sha256(repr(self.at).encode()).hexdigest()[:6]}"

    def outcome(self) -> Any:
        """The value, or the error raised. Live runs read their own records too, so replay is no different."""
        if self.failure:
            raise self.failure.error()
        return values.decode(self.value)

    def status(self) -> Status:
        """How the call or step that this record closes has ended."""
        return _ENDINGS.get(self.failure.kind, "failed") if self.failure else "completed"


_ENDINGS: dict[str, Status] = {"LimitReached": "limit_reached", "Cancelled": "cancelled"}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on one run, over its whole tree. Time spent queued or paused is not counted."""

    model_calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    depth: int = 32
    cost: float | None = None

    @property
    def budgeted(self) -> bool:
        return self.model_calls is not None or self.metered

    @property
    def metered(self) -> bool:
        return self.tokens is not None or self.cost is not None

    def __post_init__(self) -> None:
        if self.cost is not None:
            errors.require_amount("Limits", "cost", self.cost)
        errors.require_seconds("Limits", "seconds", self.seconds)
        errors.require_count("Limits", "depth", self.depth)
        if self.depth > MAX_DEPTH:
            raise errors.DefinitionError(f"depth={self.depth} is past the most, {MAX_DEPTH}.", place="Limits")
        for option in ("model_calls", "tokens"):
            if getattr(self, option) is not None:
                errors.require_count("Limits", option, getattr(self, option), least=0)


@values.stored_as("decision")
@dataclass(frozen=True)
class Decision:
    """A person's answer to a pause."""

    approve: bool = True
    note: str = ""
    value: Any = None
    expired: bool = False
    arguments: dict[str, Any] | None = None  # those that the person changed


class RunRequest(Struct, frozen=True, array_like=True):
    """What a run was asked to do."""

    run: str
    session: str
    root: str
    message: bytes
    limits: Limits
    stream: bool
    format: int = FORMAT
    history: bytes | None = None  # a turn to put before this one
    user: str | None = None
    traceparent: str | None = None
    #: Tells this run from a deleted one that had the same id.
    incarnation: str = ""
    #: Whether the topology may have a `before_run` hook, which the input must pass before a model sees it.
    screens_input: bool = True


def require_id(what: str, text: object) -> str:
    """Ids and keys are the caller's own text. They go into the store and into logs, so they must print."""
    if not isinstance(text, str) or not 0 < len(text) <= 256 or not text.isprintable():
        raise errors.BadValue(f"{what} must be 1 to 256 printable characters, not {text!r:.80}.")
    return text
