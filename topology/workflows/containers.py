"""Containers: steps in sequence, in parallel, on a condition, in a loop or by choice."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from elenco.actors import (
    Actor,
    Arrow,
    Callback,
    DefinitionError,
    Sketch,
    StepOutput,
    new_identity,
    require_count,
    require_name,
    require_unique,
)
from elenco.topology.common import listed
from elenco.topology.workflows.inputs import StepInput
from elenco.topology.workflows.step import Flow, Part, Step

Steplike = Part | Actor | Callable[..., Any] | Sequence["Steplike"]


class Container(Part):
    def __init__(self, name: str | None, steps: Iterable[Steplike]) -> None:
        self.named = name is not None
        self.name = require_name(type(self).__name__.lower() if name is None else name)
        self.identity = new_identity(self.name)
        self.parts = as_parts(self.name, steps)

    def spread(self, claim: Callable[[str], str]) -> "Container":
        twin = copy.copy(self)
        twin.parts = [part.spread(claim) for part in self.parts]
        return twin

    def actors(self) -> Iterator[Actor]:
        for part in self.parts:
            yield from part.actors()

    def sketch(self) -> Sketch:
        return Sketch(self.name, type(self).__name__, [part.sketch() for part in self.parts], self.arrows())

    def arrows(self) -> list[Arrow]:
        """How its parts lead to one another in a drawing."""
        return in_line(self.parts)

    async def decide(self, flow: Flow, function: Callable[..., Any], *arguments: Any) -> Any:
        """A decision is recorded, so a replay takes the same path."""
        return await flow.ctx.step(self.name, function, *arguments, kind="decision", effect=False)


class Steps(Container):
    """A named sequence."""

    def __init__(self, *steps: Steplike, name: str | None = None) -> None:
        super().__init__(name, steps)

    async def perform(self, flow: Flow, given: StepInput) -> StepOutput:
        return await in_sequence(self.parts, flow, given)


class Parallel(Container):
    """Its content is a dict by branch name, in the declared order. A skipped branch has None."""

    def __init__(self, *steps: Steplike, name: str | None = None) -> None:
        super().__init__(name, steps)

    def spread(self, claim: Callable[[str], str]) -> Container:
        twin = super().spread(claim)
        twin.parts = [part.as_branch(claim) if isinstance(part, Step) else part for part in twin.parts]
        return twin

    async def perform(self, flow: Flow, given: StepInput) -> StepOutput:
        outputs = await flow.ctx.gather(*(part.run(flow, given) for part in self.parts))
        if stopped := next((output for output in outputs if output.stop), None):
            return StepOutput(stopped.content, stop=True, steps=outputs)
        return StepOutput({output.name: output.content for output in outputs}, steps=outputs)

    def arrows(self) -> list[Arrow]:
        return []


class Condition(Container):
    """Runs `steps` if `evaluator(step_input)` is true, and `else_steps` if not."""

    def __init__(
        self,
        evaluator: Callable[..., Any] | bool,
        steps: Iterable[Steplike],
        *,
        else_steps: Iterable[Steplike] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(name, steps)
        self._evaluator = (
            evaluator if isinstance(evaluator, bool) else Callback(self.name, evaluator, "a StepInput")
        )
        self._else_from = len(self.parts)
        self.parts += as_parts(self.name, else_steps) if else_steps else []

    async def perform(self, flow: Flow, given: StepInput) -> StepOutput:
        async def holds() -> bool:
            evaluator = self._evaluator
            return evaluator if isinstance(evaluator, bool) else bool(await evaluator(flow.ctx, given))

        return await in_sequence(self._side(await self.decide(flow, holds)), flow, given)

    def sketch(self) -> Sketch:
        sides = {"then": self._side(True), "else": self._side(False)}
        boxes = [
            Sketch(side, "Steps", [p.sketch() for p in ps], in_line(ps)) for side, ps in sides.items() if ps
        ]
        return Sketch(self.name, "Condition", boxes, [])

    def _side(self, holds: bool) -> list[Part]:
        return self.parts[: self._else_from] if holds else self.parts[self._else_from :]


class Loop(Container):
    """Repeats `steps` until `end_condition(outputs of that pass)` is true, or `max_iterations` times."""

    def __init__(
        self,
        steps: Iterable[Steplike],
        *,
        end_condition: Callable[..., Any] | None = None,
        max_iterations: int = 3,
        name: str | None = None,
    ) -> None:
        super().__init__(name, steps)
        require_count(self.name, "max_iterations", max_iterations)
        self._end = (
            None if end_condition is None else Callback(self.name, end_condition, "a list of StepOutput")
        )
        self.max_iterations = max_iterations

    async def perform(self, flow: Flow, given: StepInput) -> StepOutput:
        async def ends(end: Callback, outputs: list[StepOutput]) -> bool:
            return bool(await end(flow.ctx, outputs))

        latest: dict[str, StepOutput] = {}  # later steps look up by name, so earlier passes need not be kept
        for _ in range(self.max_iterations):
            last = await in_sequence(self.parts, flow, given)
            latest |= {each.name: each for each in last.steps if each.success or each.name not in latest}
            if last.stop or (self._end and await self.decide(flow, ends, self._end, last.steps)):
                break
            given = reduce(StepInput.after, last.steps, given)
        return StepOutput(last.content, stop=last.stop, steps=list(latest.values()))

    def arrows(self) -> list[Arrow]:
        again = Arrow(self.parts[-1].name, self.parts[0].name, f"at most {self.max_iterations} passes")
        return [*in_line(self.parts), again]


class Router(Container):
    """Runs, in order, those of `choices` that `selector(step_input)` returns, as steps or by name."""

    def __init__(
        self, selector: Callable[..., Any], choices: Iterable[Steplike], *, name: str | None = None
    ) -> None:
        choices = list(choices) if isinstance(choices, Iterator) else choices
        super().__init__(name, choices)
        self._selector = Callback(self.name, selector, "a StepInput")
        self._choices = {part.name: choice for choice, part in zip(choices, self.parts, strict=True)}
        self._targets = {part.name: part.target for part in self.parts if isinstance(part, Step)}
        #: For each choice, the copy that the selector last returned. Running a choice can change its
        #: attributes, and then it would no longer equal its copy.
        self._copies: dict[str, object] = {}

    async def perform(self, flow: Flow, given: StepInput) -> StepOutput:
        async def select() -> list[str]:
            return self._names(await self._selector(flow.ctx, given))

        by_name = {part.name: part for part in self.parts}
        return await in_sequence([by_name[name] for name in await self.decide(flow, select)], flow, given)

    def arrows(self) -> list[Arrow]:
        return []

    def _names(self, chosen: Any) -> list[str]:
        if isinstance(chosen, str) and chosen in self._choices:
            return [chosen]
        if len(matches := self._matches(chosen)) == 1:
            if callable(chosen) or isinstance(chosen, Part):  # a list may hold other steps next time
                self._copies[matches[0]] = chosen
            return matches
        if chosen is None or (isinstance(chosen, list | tuple) and not matches):
            return [name for each in chosen or () for name in self._names(each)]
        if matches:
            fact = f"That may mean any of {listed(matches)}. Return a name."
        else:
            fact = f"Its choices are {listed(self._choices)}. Return one of those very steps, or its name."
        raise DefinitionError(f"router {self.name!r} chose {chosen!r:.80}. {fact}")

    def _matches(self, chosen: object) -> list[str]:
        """The choices that `chosen` is, or else that it is a copy of. A step's target stands for the step."""
        for same, candidates in (
            (_is_identical, self._choices),
            (_is_identical, self._targets),
            (_is_identical, self._copies),
            (_is_copy, self._choices),
            (_is_copy, self._targets),
        ):
            if names := [name for name, candidate in candidates.items() if same(candidate, chosen)]:
                return names
        return []


def _is_identical(a: object, b: object) -> bool:
    """On a host the choices arrive by pickle, but a selector from a module returns the module's own."""
    if isinstance(a, Part | Actor) and isinstance(b, Part | Actor):
        return a.identity == b.identity
    return a is b


def _is_copy(original: object, other: object) -> bool:
    """Whether the two would do the same: they have equal code and values, and identical actors.

    A list, a partial, a closure or an object's method has no identity that survives the trip to a host.
    """
    pending: list[tuple[Any, Any]] = [(original, other)]
    compared: dict[tuple[int, int], object] = {}  # holds each pair, so that its ids are not used again
    while pending:
        a, b = pair = pending.pop()
        if _is_identical(a, b) or compared.setdefault((id(a), id(b)), pair) is not pair:
            continue
        if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
            pending += zip(a, b, strict=True)
        elif type(a) is not type(b) or isinstance(a, list | tuple | type | BuiltinFunctionType | Actor):
            return False
        elif isinstance(a, str | bytes | int | float | set | frozenset | CodeType):
            if a != b:
                return False
        else:
            try:
                pending.append((_state(a), _state(b)))
            except (TypeError, ValueError):  # pickle could not have copied it
                return False
    return True


def _state(value: object) -> object:
    if isinstance(value, Part):
        return {name: each for name, each in vars(value).items() if name not in ("identity", "_copies")}
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__module__, value.__code__, value.__defaults__, value.__kwdefaults__, cells
    return list(value.items()) if isinstance(value, dict) else value.__reduce_ex__(4)


async def in_sequence(parts: Sequence[Part], flow: Flow, given: StepInput) -> StepOutput:
    """With nothing to run, or only skipped steps, this passes its input on."""
    outputs = []
    for part in parts:
        outputs.append(output := await part.run(flow, given))
        given = given.after(output)
        if output.stop:
            break
    return StepOutput(given.previous_step_content, stop=any(output.stop for output in outputs), steps=outputs)


def in_line(parts: Sequence[Part]) -> list[Arrow]:
    return [Arrow(first.name, second.name) for first, second in itertools.pairwise(parts)]


def as_parts(place: str, steps: Iterable[Steplike]) -> list[Part]:
    if isinstance(steps, str) or not isinstance(steps, Iterable):
        raise DefinitionError(f"its steps must be a list. Write [{steps!r:.80}].", place=place)
    parts = [_as_part(place, step) for step in steps]
    if not parts:
        raise DefinitionError("it needs at least one step.", place=place)
    taken: set[str] = set()
    for index, part in enumerate(parts):
        if isinstance(part, Container) and not part.named and part.name in taken:
            parts[index] = part = copy.copy(part)
            part.name = f"{part.name}-{index + 1}"
        taken.add(part.name)
    require_unique(place, "steps", (part.name for part in parts))
    return parts


def _as_part(place: str, step: Steplike) -> Part:
    if isinstance(step, Part):
        return step
    if isinstance(step, list | tuple):
        return Steps(*step)
    if not (isinstance(step, Actor) or callable(step)):
        raise DefinitionError(f"{step!r:.80} is not a step. Use a function, an actor or a Step.", place=place)
    if (name := _own_name(step)) == "<lambda>":
        raise DefinitionError("a lambda has no name. Write Step('name', lambda step: ...).", place=place)
    return Step(name, step)


def _own_name(step: object) -> str:
    step = step.func if isinstance(step, partial) else step
    return str(getattr(step, "name", None) or getattr(step, "__name__", type(step).__name__))
