"""Hooks: the user's own say before and after runs, model calls and tools."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel import threads
from elenco.actors.kernel.context import Context

Hook = Callable[..., Any] | None

_ARGUMENTS = {
    "before_run": ("message",),
    "after_run": ("output",),
    "before_model": ("prompt",),
    "after_model": ("reply",),
    "before_tool": ("name", "arguments"),
    "after_tool": ("name", "arguments", "result"),
}


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each returns a replacement for its last argument, returns None to keep it, or raises `Declined`."""

    before_run: Hook = None
    after_run: Hook = None
    before_model: Hook = None
    after_model: Hook = None
    before_tool: Hook = None
    after_tool: Hook = None

    def __post_init__(self) -> None:
        for moment, arguments in _ARGUMENTS.items():
            try:
                if (hook := getattr(self, moment)) is not None:
                    inspect.signature(hook).bind("ctx", *arguments)
            except (TypeError, ValueError):
                raise DefinitionError(
                    f"{moment} must be a function of (ctx, {', '.join(arguments)}).", place="Hooks"
                ) from None


class HookChain:
    """An agent's hooks. Those of one moment run in order, each on what the last one left."""

    def __init__(self, place: str, given: Hooks | Sequence[Hooks]) -> None:
        sets = given if isinstance(given, Sequence) else [given]
        if not all(isinstance(each, Hooks) for each in sets):
            raise DefinitionError("write hooks=Hooks(before_run=...), or a list of those.", place=place)
        self._at = {moment: [hook for s in sets if (hook := getattr(s, moment))] for moment in _ARGUMENTS}

    def has(self, moment: str) -> bool:
        return bool(self._at[moment])

    async def fire(self, ctx: Context, moment: str, *arguments: Any) -> Any:
        """The last argument as the hooks leave it. Each is a step, so a replay does not fire it again."""
        *facts, value = arguments
        for hook in self._at[moment]:
            changed = await ctx.step(moment, partial(_call, hook, ctx, *facts, value), kind="hook")
            value = value if changed is None else changed
        return value

    async def fire_within_a_step(self, ctx: Context, moment: str, value: Any) -> Any:
        """For a prompt. Recording each one would make storage grow with the square of a conversation."""
        for hook in self._at[moment]:
            changed = await _call(hook, ctx, value)
            value = value if changed is None else changed
        return value


async def _call(hook: Callable[..., Any], ctx: Context, *arguments: Any) -> Any:
    """The hook gets copies. A change to one in place counts as returning it, so that it is recorded."""
    given = copy.deepcopy(arguments)
    if (changed := await threads.call(hook, ctx, *given)) is not None:
        return changed
    return None if given[-1] == arguments[-1] else given[-1]
