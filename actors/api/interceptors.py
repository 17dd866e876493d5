"""Code of the user's that runs around every model call, tool call and step of a runtime."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from elenco.actors.api.context import Context
from elenco.actors.errors import DefinitionError

if TYPE_CHECKING:
    from elenco.actors.models.chat import Message, Prompt, ToolSpec
    from elenco.actors.models.model import Model

C = TypeVar("C")
T = TypeVar("T")

#: Passes a call, as it is or changed, to the next interceptor and at last to the real thing.
Proceed = Callable[[C], Awaitable[T]]


@dataclass(frozen=True)
class ModelCall:
    """One request for a reply. Its retries and fallbacks happen inside `proceed`."""

    ctx: Context
    model: "Model"
    prompt: "Prompt"


@dataclass(frozen=True)
class ToolInvocation:
    """One call of a tool, after its hooks and its approval."""

    ctx: Context
    name: str
    #: Validated, as the tool gets them.
    arguments: Mapping[str, Any]
    #: False for a tool that acts only through `ctx`, such as a delegation.
    effect: bool
    #: Whether the tool has `approval=`, on every call or on a condition.
    approval: bool


@dataclass(frozen=True)
class StepCall:
    """One `ctx.step` other than an agent's model calls and tool calls."""

    ctx: Context
    kind: str
    name: str
    details: Any
    effect: bool


@dataclass(frozen=True)
class ToolListing:
    """One request for the tools of an MCP server."""

    ctx: Context
    #: Tells servers apart, and holds no secret.
    server_id: str
    #: The names given as `only=`, or None for all.
    only: Collection[str] | None
    #: The names that `approval=` mentions.
    guarded: Collection[str]


class Interceptor:
    """Subclass this, override what you need, and pass it in `Runtime(interceptors=[...])`.

    The first in the list is outermost. Each method runs on the actor's host and inside the journaled step,
    so a replay does not call it again, and what it returns or raises is recorded as the step's outcome.
    An interceptor travels to each host as a definition does, so what it counts there stays there.

    Example:
        class Timing(Interceptor):
            async def tool_call(self, call, proceed):
                began = time.monotonic()
                try:
                    return await proceed(call)
                finally:
                    log.info("%s took %.2f s", call.name, time.monotonic() - began)
    """

    def choose_model(self, path: str, model: "Model") -> "Model":
        """The model for the agent at `path`. Only this one is checked, so the agent's own needs no key.

        It is called when the runtime opens, and for each of the agent's messages.
        """
        return model

    async def model_call(self, call: ModelCall, proceed: Proceed[ModelCall, "Message"]) -> "Message":
        """Return the model's reply."""
        return await proceed(call)

    async def tool_call(self, call: ToolInvocation, proceed: Proceed[ToolInvocation, Any]) -> Any:
        """Return the tool's result."""
        return await proceed(call)

    async def step(self, call: StepCall, proceed: Proceed[StepCall, Any]) -> Any:
        """Return the step's result."""
        return await proceed(call)

    async def list_tools(
        self, call: ToolListing, proceed: Proceed[ToolListing, Mapping[str, "ToolSpec"]]
    ) -> Mapping[str, "ToolSpec"]:
        """Return an MCP server's tools, by the server's names for them."""
        return await proceed(call)


def require_interceptors(given: Sequence[Interceptor]) -> tuple[Interceptor, ...]:
    if not (isinstance(given, Sequence) and all(isinstance(each, Interceptor) for each in given)):
        raise DefinitionError(
            f"interceptors={given!r:.80} must be a list of instances of Interceptor.", place="Runtime"
        )
    return tuple(given)


def chosen_model(interceptors: Sequence[Interceptor], path: str, model: "Model") -> "Model":
    for interceptor in interceptors:
        model = interceptor.choose_model(path, model)
    return model


def intercepted(
    methods: Sequence[Callable[[C, Proceed[C, T]], Awaitable[T]]], real: Proceed[C, T]
) -> Proceed[C, T]:
    """`real`, wrapped in one method of each interceptor."""
    proceed = real
    for method in reversed(methods):
        proceed = partial(_call_around, method, proceed)
    return proceed


def interceptors_of(ctx: Context) -> Sequence[Interceptor]:
    return ctx._environment.interceptors


def _call_around(
    method: Callable[[C, Proceed[C, T]], Awaitable[T]], inner: Proceed[C, T], call: C
) -> Awaitable[T]:
    return method(call, inner)
