"""A conversation, as the kernel sees it: history flows down to an actor, and its notes flow back up."""

from dataclasses import dataclass
from typing import Any, Self

from elenco.actors.protocol import values


@values.stored_as("turn")
@dataclass(frozen=True)
class Turn:
    """A message and its answer. `notes` is what the actor that answered chose to remember."""

    input: Any = None
    output: Any = None
    notes: Any = None
    #: False for a turn that another actor began, and that the receiver is to carry on.
    finished: bool = True

    def encode(self) -> bytes:
        parts = self.input, self.output, self.notes, self.finished
        return values.encode_parts(*(values.encode(part, "a turn of the history") for part in parts))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(*map(values.decode, values.decode(data)))
