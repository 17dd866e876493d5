"""Hooks: the user's own say before and after runs, model calls and tools."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from elenco.actors.errors import Declined, DefinitionError
from elenco.actors.host import threads
from elenco.actors.host.cursor import current_cursor
from elenco.actors.host.journal import Journal, Step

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
    """Each returns a replacement for its last argument, returns None to keep it, or raises `Declined`.

    Example:
        def mask(ctx, message):
            return re.sub("[0-9]{16}", "[card]", message)

        Agent("desk", model=model, hooks=Hooks(before_run=mask))
    """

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
    """An actor's hooks. Those of one moment run in order, each on what the last one left."""

    def __init__(self, by_moment: Mapping[str, Sequence[Callable[..., Any]]]) -> None:
        self._by_moment = {moment: hooks for moment, hooks in by_moment.items() if hooks}

    @classmethod
    def of(cls, place: str, given: Hooks | Sequence[Hooks]) -> "HookChain":
        sets = given if isinstance(given, Sequence) else [given]
        if not all(isinstance(each, Hooks) for each in sets):
            raise DefinitionError("write hooks=Hooks(before_run=...), or a list of those.", place=place)
        return cls({moment: [hook for s in sets if (hook := getattr(s, moment))] for moment in _ARGUMENTS})

    def __bool__(self) -> bool:
        return bool(self._by_moment)

    def has(self, moment: str) -> bool:
        return moment in self._by_moment

    def counts(self) -> dict[str, int]:
        return {moment: len(hooks) for moment, hooks in self._by_moment.items()}

    def inside(self, outer: "HookChain") -> "HookChain":
        """These hooks, with the outer ones first on the way in and last on the way out."""
        if not outer:
            return self
        chains = {
            moment: (outer, self) if moment.startswith("before") else (self, outer) for moment in _ARGUMENTS
        }
        return HookChain({moment: [*a.at(moment), *b.at(moment)] for moment, (a, b) in chains.items()})

    def for_agents(self) -> "HookChain":
        return HookChain({moment: self.at(moment) for moment in _ARGUMENTS if not moment.endswith("_run")})

    def at(self, moment: str) -> Sequence[Callable[..., Any]]:
        return self._by_moment.get(moment, ())


NO_HOOKS = HookChain({})


class ActiveHooks:
    """The hooks around one message, as `ctx.hooks`. Its methods pass their `ctx` on to each hook."""

    def __init__(self, chain: HookChain, journal: Journal) -> None:
        self.has = chain.has
        self._chain = chain
        self._journal = journal

    async def fire(
        self, ctx: object, moment: str, *arguments: Any, check: Callable[[Any], object] | None = None
    ) -> Any:
        """The last argument as the hooks leave it. `check` may raise for what the last hook leaves.

        Each hook is a step. A replay follows the journal, so a deploy can add or remove hooks.
        """
        *facts, value = arguments
        pending = list(self._chain.at(moment))
        while self._journal.should_run("hook", moment, bool(pending)):
            work: Callable[[], Awaitable[Any]] = self._in_place_of_a_removed_hook
            if pending:
                work = partial(_checked, pending.pop(0), None if pending else check, ctx, *facts, value)
            changed = await self._journal.step(Step("hook", moment, work))
            value = value if changed is None else changed
        return value

    async def fire_within_a_step(self, ctx: object, moment: str, value: Any) -> Any:
        """For a prompt. Recording each one would make storage grow with the square of a conversation."""
        for hook in self._chain.at(moment):
            changed = await _call(hook, ctx, value)
            value = value if changed is None else changed
        return value

    async def _in_place_of_a_removed_hook(self) -> None:
        """A deploy removed the hook while it was at work, perhaps while it asked a person."""
        if self._journal.replay.declined_under(current_cursor.get().position):
            raise Declined("a person declined it.")


async def _checked(
    hook: Callable[..., Any], check: Callable[[Any], object] | None, ctx: object, *arguments: Any
) -> Any:
    changed = await _call(hook, ctx, *arguments)
    if check:
        check(arguments[-1] if changed is None else changed)
    return changed


async def _call(hook: Callable[..., Any], ctx: object, *arguments: Any) -> Any:
    """The hook gets copies. A change to one in place counts as returning it, so that it is recorded."""
    given = copy.deepcopy(arguments)
    if (changed := await threads.call(hook, ctx, *given)) is not None:
        return changed
    return None if given[-1] == arguments[-1] else given[-1]
