"""Records as they are stored, in today's format and in the one that was released before it."""

from typing import Any, cast

import msgspec

from elenco.actors.protocol import records, values
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import Record

encode_record = msgspec.msgpack.Encoder().encode


class _Format1(msgspec.Struct, array_like=True):
    """One struct served every type of record, and `type` said which of its fields had a meaning."""

    type: int
    position: str
    call: str
    attempt: int
    at: float
    name: str = ""
    kind: str = ""
    value: bytes = values.NOTHING
    failure: Failure | None = None
    usage: dict[str, int] | None = None
    notes: bytes = values.NOTHING
    quiet: bool = False
    timeout: float | None = None
    guarded: bool = False


_LAST_TYPE_OF_FORMAT_1 = 12
_current = msgspec.msgpack.Decoder(Record)
_format_1 = msgspec.msgpack.Decoder(_Format1)


def decode_record(data: bytes) -> Record:
    """A stored record of either format, as today's type."""
    # In both formats the first byte opens a short array, and the second is its tag.
    if data[1] > _LAST_TYPE_OF_FORMAT_1:
        record: Record = _current.decode(data)
        return record
    return _upgraded(_format_1.decode(data))


def _upgraded(old: _Format1) -> Record:
    header = old.position, old.call, old.attempt, old.at
    name: Any = old.name
    match old.type:
        case 0 if name == "paused":
            return records.RunStatus(*header, name, old.kind, pauses=tuple(values.decode(old.value)))
        case 0:
            return records.RunStatus(*header, name, old.kind, old.failure, old.value)
        case 1:
            return records.CallStarted(*header, name, old.value, old.quiet)
        case 2:
            return records.CallEnded(*header, old.value, old.failure, old.notes)
        case 3:
            effect = None if old.kind == "step" else old.kind in ("tool", "function", "attempt")
            return records.StepStarted(*header, old.kind, name, old.value, effect, old.usage, old.guarded)
        case 4:
            return records.StepEnded(*header, old.value, old.failure, old.kind, name, old.usage)
        case 5:
            scope, _, operation = cast(Any, old.kind.rpartition("."))
            return records.StateChanged(*header, old.value, old.failure, scope or "session", operation, name)
        case 6:
            return records.EventEmitted(*header, name, old.value)
        case 7:
            return records.TextStreamed(*header, old.value, reset=bool(name))
        case 8:
            return records.PauseOpened(*header, old.kind, name, old.value, timeout=old.timeout)
        case 9:
            return records.PauseAnswered(*header, old.value, None, name)
        case 10:
            return records.CallSuspended(*header, tuple(values.decode(old.value)))
        case 11:
            return records.CallResumed(*header, name)
        case _:
            return records.UsageReported(*header, old.usage or {})
