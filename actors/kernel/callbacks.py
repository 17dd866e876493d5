"""Calling a user's function that may or may not take the context."""

import copy
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.threads import call


def wants(parameter: inspect.Parameter, kind: type) -> bool:
    """Whether the runtime should fill this parameter with a `kind`. A bare `ctx` is the context."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return kind is Context and parameter.name == "ctx"
    if isinstance(annotation, str):
        return kind.__name__ in re.findall(r"\w+", annotation)
    return kind in (annotation, *typing.get_args(annotation))


class Callback:
    """A user's function of one value, sync or async, which may also take the context."""

    def __init__(self, place: str, function: Callable[..., Any], takes: str) -> None:
        if not callable(function):
            raise DefinitionError(
                f"{function!r:.80} is not a function. Give one that takes {takes}.", place=place
            )
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        self.function = function
        self._context = next((parameter for parameter in parameters if wants(parameter, Context)), None)
        self._context_first = bool(parameters) and parameters[0] is self._context
        try:
            args, kwargs = self._arguments(None, None)
            inspect.signature(function).bind(*args, **kwargs)
        except (TypeError, ValueError):
            raise DefinitionError(
                f"its function must take {takes}, and may take ctx: Context.", place=place
            ) from None

    async def __call__(self, ctx: Context, value: Any) -> Any:
        # A copy, because a change made in place would be seen by later steps, but not after a replay.
        args, kwargs = self._arguments(ctx, copy.deepcopy(value))
        return await call(self.function, *args, **kwargs)

    def _arguments(self, ctx: Context | None, value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self._context_first:
            return (ctx, value), {}
        return (value,), {self._context.name: ctx} if self._context else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, ("", self.function, "")
