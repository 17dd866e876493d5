"""`approval=`: whether a person must agree before a tool or a step runs."""

from collections.abc import Callable
from typing import Any

from elenco.actors.api.callbacks import Callback
from elenco.actors.api.context import Context
from elenco.actors.errors import DefinitionError, ElencoError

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

    async def needed(self, ctx: Context, name: str, value: Any) -> bool:
        """Whether to pause now. A replay follows the journal, so a deploy can add or remove an approval."""
        wanted = bool(self)
        if ctx.should_run("condition", name, self._condition is not None):
            try:
                wanted = await ctx.step(name, self._holds, ctx, value, kind="condition", effect=False)
            except ElencoError as error:
                if error.fatal:
                    raise
                wanted = True  # a broken condition must not lift the guard
        return ctx.should_run("approval", name, wanted)

    async def _holds(self, ctx: Context, value: Any) -> bool:
        return bool(await self._condition(ctx, value) if self._condition else self)
