"""What a step is given, and how a user's function is called with it."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from elenco.actors import Context, DefinitionError, StepOutput, Turn, call, stored_as, wants


@stored_as("step_input")
@dataclass(frozen=True)
class StepInput:
    """To start a workflow with `additional_data` or `media`, send one of these as the message."""

    input: Any
    _: KW_ONLY
    additional_data: Mapping[str, Any] = field(default_factory=dict)
    media: Sequence[Any] = ()
    #: The last good content. For the first step it is the input.
    previous_step_content: Any = None
    #: By name, the steps that have finished in this container and in those around it.
    previous_step_outputs: Mapping[str, StepOutput] = field(default_factory=dict)
    #: The session's earlier turns, with `add_workflow_history_to_steps`.
    history: Sequence[Turn] = ()

    def get_step_output(self, name: str) -> StepOutput | None:
        """The latest output of that name, inside containers too."""
        return _search(self.previous_step_outputs.values(), name)

    def get_step_content(self, name: str) -> Any:
        output = self.get_step_output(name)
        return output.content if output else None

    def after(self, output: StepOutput) -> "StepInput":
        outputs = {name: each for name, each in self.previous_step_outputs.items() if name != output.name}
        content = output.content if output.success else self.previous_step_content
        return replace(
            self, previous_step_content=content, previous_step_outputs={**outputs, output.name: output}
        )


def _search(outputs: Iterable[StepOutput], name: str) -> StepOutput | None:
    for output in reversed(list(outputs)):
        if found := output if output.name == name else _search(output.steps, name):
            return found
    return None


class Callback:
    """A user's function of one value, sync or async, which may also take the context."""

    def __init__(self, place: str, function: Callable[..., Any], takes: str = "a StepInput") -> None:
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
        return Callback, ("", self.function)
