"""What a step is given."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from elenco.actors import StepOutput, Turn, stored_as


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
        """The content of the latest output of that name, or None."""
        output = self.get_step_output(name)
        return output.content if output else None

    def __deepcopy__(self, memo: object) -> "StepInput":
        """Fields may hold one object, and a function that edits its copy of one must not change the rest."""
        copies = {
            name: deepcopy(value) for name, value in vars(self).items() if name != "previous_step_outputs"
        }
        outputs = {name: _copied_apart(output) for name, output in self.previous_step_outputs.items()}
        return replace(self, **copies, previous_step_outputs=outputs)

    def after(self, output: StepOutput) -> "StepInput":
        """The input for the step that follows this output."""
        outputs = {name: each for name, each in self.previous_step_outputs.items() if name != output.name}
        content = output.content if output.success else self.previous_step_content
        return replace(
            self, previous_step_content=content, previous_step_outputs={**outputs, output.name: output}
        )


def _copied_apart(output: StepOutput) -> StepOutput:
    return replace(output, content=deepcopy(output.content), steps=list(map(_copied_apart, output.steps)))


def _search(outputs: Iterable[StepOutput], name: str) -> StepOutput | None:
    for output in reversed(list(outputs)):
        if found := output if output.name == name else _search(output.steps, name):
            return found
    return None
