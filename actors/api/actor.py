"""Actors: immutable definitions with a name, a description and `receive`."""

import inspect
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, Unpack, overload

from elenco.actors.api.hooks import HookChain, Hooks
from elenco.actors.api.origin import defining_file, new_identity
from elenco.actors.api.sketch import Sketch
from elenco.actors.errors import DefinitionError, require_count, require_seconds

if TYPE_CHECKING:
    from elenco.actors.api.context import Context

# Names become tool names, and model servers accept only these.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

Receive = Callable[["Context", Any], Awaitable[Any]]


class ActorOptions(TypedDict, total=False):
    """The options of every actor. See `Hosting` for those from `replicas` on."""

    description: str
    initial_state: Mapping[str, Any]
    hooks: Hooks | Sequence[Hooks]
    timeout: float | None
    replicas: int
    max_replicas: int
    resources: Mapping[str, float]
    labels: Mapping[str, str]
    concurrency: int
    mailbox_size: int
    spawns: bool


@dataclass(frozen=True, kw_only=True)
class Hosting:
    """Where an actor runs, and how much each replica takes on."""

    replicas: int = 1
    #: In an autoscaled runtime it gets hosts of its own, up to this many.
    max_replicas: int | None = None
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    concurrency: int = 10_000
    mailbox_size: int = 1_000
    #: It may spawn children, so every node keeps a host warm for them.
    spawns: bool = False


@dataclass(frozen=True)
class Guards:
    """What surrounds each message to an actor."""

    hooks: HookChain
    timeout: float | None


class Signal:
    """A returned value that tells a pattern what to do next. It is no answer, so nothing validates it."""


class Actor(ABC):
    """Subclass this, or use `@actor`. One definition serves every session, so keep no data on it."""

    #: An actor with a model keeps its model and tool hooks. Any other passes them on to the agents below it.
    has_model: ClassVar[bool] = False

    def __init__(
        self, name: str, *, members: Iterable["Actor"] = (), **options: Unpack[ActorOptions]
    ) -> None:
        self.name = require_name(name)
        self.members = require_actors(name, members)
        self.identity = new_identity(self.name)
        self.defining_file = defining_file()
        if unknown := sorted(options.keys() - ActorOptions.__annotations__.keys()):
            raise DefinitionError(f"{type(self).__name__} has no option {unknown[0]!r}.", place=name)
        given: dict[str, Any] = dict(options)
        self.description: str = given.pop("description", "")
        self.initial_state: dict[str, Any] = dict(given.pop("initial_state", {}))
        self.guards = Guards(HookChain.of(name, given.pop("hooks", ())), given.pop("timeout", None))
        require_seconds(name, "timeout", self.guards.timeout)
        self.hosting = Hosting(**given)
        for option in ("replicas", "concurrency", "mailbox_size"):
            require_count(name, option, getattr(self.hosting, option))
        if self.hosting.max_replicas is not None:
            require_count(name, "max_replicas", self.hosting.max_replicas, least=self.hosting.replicas)
        for resource, amount in self.hosting.resources.items():
            if not isinstance(amount, int | float) or not amount >= 0:
                raise DefinitionError(f"resources[{resource!r}]={amount!r} must be 0 or more.", place=name)

    @abstractmethod
    async def receive(self, ctx: "Context", message: Any) -> Any:
        """Answer one message. It runs again after a crash or a pause, so act only through `ctx`."""

    def revise_notes(self, notes: Any, output: Any) -> Any:
        """The turn's notes, once an `after_run` hook has replaced the answer with `output`."""
        return notes

    @property
    def needs_whole_history(self) -> bool:
        """Whether it, or an actor that it shows the history to, sums up turns past `history_turns`."""
        return False

    def hooks_for_members(self, inherited: HookChain) -> HookChain:
        return inherited if self.has_model else self.guards.hooks.inside(inherited).for_agents()

    def check(self) -> None:  # noqa: B027
        """Raise if this actor cannot run. Called when a runtime opens, before anything starts."""

    def warm_up(self) -> None:  # noqa: B027
        """Do slow set-up, such as imports. Called on each of the actor's hosts before it takes work."""

    def voices(self, path: str) -> list[str]:
        """The paths, at or below its own, whose streamed text is meant for whoever asked."""
        return []

    def sketch(self) -> Sketch:
        return Sketch(self.name, type(self).__name__, [member.sketch() for member in self.members])

    def to_tree(self) -> str:
        """This actor and all below it, drawn for a terminal."""
        return self.sketch().tree()

    def to_mermaid(self) -> str:
        """This actor and all below it, as a Mermaid flowchart."""
        return self.sketch().mermaid()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class FunctionActor(Actor):
    def __init__(
        self, name: str, function: Receive, *, members: Iterable[Actor], **options: Unpack[ActorOptions]
    ) -> None:
        options.setdefault("description", inspect.getdoc(function) or "")
        options.setdefault("spawns", True)
        super().__init__(name, members=members, **options)
        try:
            inspect.signature(function).bind("ctx", "message")
            suits = inspect.iscoroutinefunction(function)
        except TypeError:
            suits = False
        if not suits:
            raise DefinitionError(f"an actor is written `async def {name}(ctx, message)`.", place=name)
        self._function = function

    async def receive(self, ctx: "Context", message: Any) -> Any:
        return await self._function(ctx, message)

    def sketch(self) -> Sketch:
        return replace(super().sketch(), kind="actor")


@dataclass(frozen=True)
class Worker:
    """What `ctx.spawn` returns: a child to `ctx.ask`, for as long as its parent's message lasts."""

    path: str
    definition: Actor


@overload
def actor(function: Receive, /) -> Actor: ...
@overload
def actor(
    *, name: str | None = None, members: Iterable[Actor] = (), **options: Unpack[ActorOptions]
) -> Callable[[Receive], Actor]: ...
def actor(
    function: Receive | None = None,
    /,
    *,
    name: str | None = None,
    members: Iterable[Actor] = (),
    **options: Unpack[ActorOptions],
) -> Actor | Callable[[Receive], Actor]:
    """Make an actor of `async def f(ctx, message)`. Its `members` get hosts of their own."""

    def define(function: Receive) -> Actor:
        return FunctionActor(name or getattr(function, "__name__", ""), function, members=members, **options)

    return define(function) if function else define


def require_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(f"{name!r} cannot be a name. Use 1 to 64 letters, digits, '_' or '-'.")
    return name


def require_unique(place: str, what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DefinitionError(f"{count} {what} are named {name!r}. Give each its own name.", place=place)


def require_actors(place: str, members: Iterable[Actor]) -> tuple[Actor, ...]:
    if isinstance(members, Actor | str):
        raise DefinitionError(f"members must be a list. Write members=[{members!r}].", place=place)
    actors = tuple(members)
    for member in actors:
        if not isinstance(member, Actor):
            raise DefinitionError(
                f"{member!r:.80} is not an actor. Use an agent, a pattern or an @actor function, "
                "or put it in a Workflow.",
                place=place,
            )
    require_unique(place, "members", (member.name for member in actors))
    return actors
