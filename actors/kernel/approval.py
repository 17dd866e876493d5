"""`approval=`: whether a person must agree before a tool or a step runs."""

from collections.abc import Callable
from typing import Any

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel.callbacks import Callback

ApprovalOption = bool | Callable[..., Any]


class Approval:
    """Always, never, or when a condition holds. It is true unless it is never."""

    def __init__(self, place: str, option: ApprovalOption, takes: str) -> None:
        if not (isinstance(option, bool) or callable(option)):
            raise DefinitionError(
                f"approval={option!r:.80} must be True, False or a function of {takes}.", place=place
            )
        self.option = option
        self._condition = None if isinstance(option, bool) else Callback(place, option, takes)

    def __bool__(self) -> bool:
        return self.option is not False
