"""What work that did not finish had already done to the world."""

from dataclasses import dataclass, field
from typing import Any, Literal

from elenco.actors.protocol import values

ActionStatus = Literal["completed", "failed", "in_doubt", "not_run"]


@values.stored_as("action")
@dataclass(frozen=True)
class Action:
    """A tool call, a step with an effect, or an approval that was not given.

    An action that is `in_doubt` was cut short, and may have acted. The output of one that did not
    complete is the reason, if any.
    """

    path: str
    kind: str
    name: str
    status: ActionStatus
    #: None stands for a value that is withheld, because a hook guards it or because it is too large.
    encoded_input: bytes | None = field(default=None, repr=False)
    encoded_output: bytes | None = field(default=None, repr=False)
    #: For one that did not complete: what was done inside it, at any depth.
    inner: list["Action"] = field(default_factory=list)

    @property
    def input(self) -> Any:
        """Its arguments, or None if they are withheld."""
        return values.decode(self.encoded_input or values.NOTHING)

    @property
    def output(self) -> Any:
        """Its result, the reason why it has none, or None if that is withheld."""
        return values.decode(self.encoded_output or values.NOTHING)

    @property
    def withheld(self) -> bool:
        """Whether its output is left out."""
        return self.encoded_output is None
