"""Custom routing: a function that may replace the model's choice of what to do next."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from elenco.actors.api.actor import Actor
from elenco.actors.api.callbacks import Callback
from elenco.actors.api.context import Context
from elenco.actors.errors import DefinitionError
from elenco.actors.models.chat import Message, ToolCall, call_tool
from elenco.actors.tools.tool import Tool

Action = ToolCall | Actor | tuple[Actor, str] | Tool | Callable[..., Any]
Router = Callable[..., Sequence[Action] | Awaitable[Sequence[Action] | None] | None]


async def route(
    router: Callback, reply: Message, ctx: Context, task: str, known: Mapping[str, Tool]
) -> list[ToolCall] | None:
    """The router's actions as tool calls, or None to keep the model's. A bare actor is given `task`."""
    actions = await router(ctx, reply)
    if actions is None:
        return None
    if not isinstance(actions, list | tuple):
        raise DefinitionError(f"its router gave {actions!r:.80}. Return a list of actions, or None.")
    calls = [_as_call(action, task) for action in actions]
    for call in calls:
        if call.name not in known and call not in reply.tool_calls:
            raise DefinitionError(
                f"its router chose {call.name!r}, which it lacks. Add that to tools= or members=."
            )
    return calls


def _as_call(action: Action, task: str) -> ToolCall:
    match action:
        case ToolCall():
            return action
        case Actor():
            return call_tool(action.name, task=task)
        case (Actor() as actor, own_task):
            return call_tool(actor.name, task=own_task)
        case Tool():
            return call_tool(action.name)
        case _:
            return call_tool(getattr(action, "__name__", repr(action)))
