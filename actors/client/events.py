"""Events are the journal's records, read aloud."""

from dataclasses import dataclass
from typing import Any

from elenco.actors.errors import ElencoError
from elenco.actors.protocol import values
from elenco.actors.protocol.records import Act, Record

_TYPES = {
    Act.CALLED: "actor_started",
    Act.RETURNED: "actor_finished",
    Act.RESUMED: "actor_resumed",
    Act.PAUSED: "pause",
    Act.ANSWERED: "answer",
}


@dataclass(frozen=True, slots=True)
class Event:
    id: int  # grows within a run, and is the same for every listener
    type: str
    path: str  # of the actor
    call: str  # one message to that actor
    parent: str | None  # the call that sent it
    position: str  # of the step or pause within the call tree
    name: str
    time: float
    data: Any
    error: ElencoError | None

    @property
    def text(self) -> str:
        """The new text of a `text_delta`, and empty for every other type."""
        return str(self.data) if self.type == "text_delta" else ""


class EventReader:
    """Turns one run's records, given in order from the first, into events."""

    def __init__(self) -> None:
        self._calls: dict[str, tuple[str, str | None]] = {}
        self._quiet: set[str] = set()
        self._pause_ids: dict[str, str] = {}
        self._count = 0

    def read(self, record: Record) -> Event | None:
        self._count += 1
        call = record.call or record.position
        if record.act == Act.CALLED:
            call = record.position
            self._calls[call] = record.name, record.call or None
            if record.quiet or record.call in self._quiet:
                self._quiet.add(call)
        elif record.act == Act.PAUSED:
            self._pause_ids[record.position] = record.pause_id
        if (type := _type(record)) is None or (call in self._quiet and type not in ("pause", "answer")):
            return None
        path, parent = self._calls.get(call, (record.kind, None))
        error = record.failure.error() if record.failure else None
        data = values.decode(record.value)
        if type == "run_paused":
            data = [self._pause_ids[position] for position in data]
        position = record.position.rpartition(".s")[0] or record.position  # text belongs to its step
        return Event(self._count - 1, type, path, call, parent, position, record.name, record.at, data, error)


def _type(record: Record) -> str | None:
    match record.act:
        case Act.STATUS:
            return f"run_{record.name}"
        case Act.BEGAN:
            return f"{record.kind}_started"
        case Act.ENDED:
            return f"{record.kind}_finished"
        case Act.STREAMED:
            return "text_reset" if record.name else "text_delta"
        case Act.EMITTED:
            return record.name
        case _:
            return _TYPES.get(record.act)
