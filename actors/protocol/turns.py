"""A conversation, as the kernel sees it: history flows down to an actor, and its notes flow back up."""

from dataclasses import dataclass, field
from typing import Any, Self

from elenco.actors.protocol import values
from elenco.actors.protocol.actions import Action
from elenco.actors.protocol.runs import Status

#: Takes the place of an input that a hook or a provider refused, or that a hook never got to screen.
LEFT_OUT = "(This message is left out of the conversation.)"
#: A smaller turn is not worth searching for repeated files.
_LARGE_BYTES = 64 * 2**10


@values.stored_as("turn")
@dataclass(frozen=True)
class Turn:
    """A message, as the hooks left it, and its answer.

    Args:
        notes: What the actor that answered chose to remember.
        status: A turn that is `failed`, `cancelled` or `limit_reached` has no output. One that is `running`
            was begun by another actor, and the receiver is to carry it on.
        actions: What a turn without an output had done.
        last_actor: The path of the actor that such a turn had reached.
    """

    input: Any = None
    output: Any = None
    notes: Any = None
    status: Status = "completed"
    actions: list[Action] = field(default_factory=list)
    last_actor: str = ""

    def encode(self) -> bytes:
        """The turn as it is stored and sent."""
        parts = (
            values.encode(part, "a turn of the history") for part in (self.input, self.output, self.notes)
        )
        return encode_turn(*parts, status=self.status, actions=self.actions, last_actor=self.last_actor)

    @classmethod
    def decode(cls, data: bytes, *, as_sent: bool = False) -> Self:
        """With `as_sent`, a completed turn has the input that its caller sent, whatever hooks made of it."""
        parts = values.decode(data)
        # An agent's notes repeat the input, and with it any image.
        decoded = values.decode_together(parts) if len(data) > _LARGE_BYTES else map(values.decode, parts)
        input, output, notes, *rest = decoded
        if not (rest and isinstance(ending := rest[0], dict)):
            return cls(input, output, notes)
        if "screened" in ending and not as_sent:
            input = values.decode(ending["screened"])
        return cls(input, output, notes, *(ending[key] for key in ("status", "actions", "last_actor")))


def encode_turn(
    input: bytes,
    output: bytes = values.NOTHING,
    notes: bytes = values.NOTHING,
    *,
    screened: bytes | None = None,
    status: Status = "completed",
    actions: list[Action] | None = None,
    last_actor: str = "",
) -> bytes:
    """A turn from values that are already encoded. `screened` is the input as hooks left it."""
    ending: dict[str, Any] = {"status": status, "actions": actions or [], "last_actor": last_actor}
    if screened not in (None, input):
        ending["screened"] = screened
    elif status == "completed":
        return values.encode_parts(input, output, notes)
    return values.encode_parts(input, output, notes, values.encode_unbounded(ending))
