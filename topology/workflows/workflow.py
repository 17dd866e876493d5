"""A workflow: steps that run in a fixed order, each on the content of the one before."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Unpack

from elenco.actors import (
    Actor,
    ActorOptions,
    Context,
    Sketch,
    Turn,
    as_earlier_turn,
    history_for,
    require_choice,
    require_count,
)
from elenco.topology.workflows.containers import Steplike, as_parts, in_line, in_sequence
from elenco.topology.workflows.inputs import StepInput
from elenco.topology.workflows.step import ON_ERROR, Flow, OnError


class Workflow(Actor):
    """Steps that run in order, each on the content of the one before.

    The output is the last step's content. `on_error` and `max_retries` are the defaults for its steps.

    Example:
        post = Workflow("post", steps=[researcher, Parallel(writer, illustrator), publish])
    """

    takes_step_input = True

    def __init__(
        self,
        name: str,
        *,
        steps: Iterable[Steplike],
        on_error: OnError = "fail",
        max_retries: int = 0,
        add_workflow_history_to_steps: bool = False,
        **options: Unpack[ActorOptions],
    ) -> None:
        require_choice(name, "on_error", on_error, ON_ERROR)
        require_count(name, "max_retries", max_retries, least=0)
        parts = as_parts(name, steps)
        taken = {actor.name for part in parts for actor in part.actors()}
        self.parts = [part.spread(partial(_claim, taken)) for part in parts]
        distinct = {id(actor): actor for part in self.parts for actor in part.actors()}  # one may serve twice
        super().__init__(name, members=distinct.values(), **options)
        self.on_error = on_error
        self.max_retries = max_retries
        self.add_workflow_history_to_steps = add_workflow_history_to_steps

    async def receive(self, ctx: Context, message: Any) -> Any:
        given = message if isinstance(message, StepInput) else StepInput(message)
        given = replace(given, previous_step_content=given.input)
        if self.add_workflow_history_to_steps:
            given = replace(given, history=list(map(_plain, await history_for(ctx, self, ctx.path))))
        done = await in_sequence(self.parts, Flow(ctx, self.on_error, self.max_retries), given)
        return done.content if any(step.success for step in done.steps) else None  # the input is no answer

    @cached_property
    def needs_whole_history(self) -> bool:
        return self.add_workflow_history_to_steps and any(each.needs_whole_history for each in self.members)

    def sketch(self) -> Sketch:
        return Sketch(self.name, "Workflow", [part.sketch() for part in self.parts], in_line(self.parts))


def _claim(taken: set[str], name: str) -> str:
    numbered = (f"{name[:56]}-{number}" for number in itertools.count(2))
    taken.add(free := next(each for each in itertools.chain([name], numbered) if each not in taken))
    return free


def _plain(turn: Turn) -> Turn:
    turn = as_earlier_turn(turn)
    return replace(turn, input=turn.input.input) if isinstance(turn.input, StepInput) else turn
