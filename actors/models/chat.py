"""Chat messages, and what a model is. Nothing here belongs to one provider."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json, to_jsonable_python

from elenco.actors.kernel.context import Context
from elenco.actors.kernel.text import TextStream
from elenco.actors.protocol.values import stored_as


@stored_as("tool_call")
@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str = "{}"  # as the model wrote them, so not always valid JSON
    id: str = ""


@stored_as("message")
@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""  # of the call that a tool message answers
    author: str = ""  # the path of the actor that wrote it, which no model is shown
    name: str = ""  # the author as models are told it


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Prompt:
    """Everything that a model is shown in one call."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    path: str = ""  # of the agent that asks

    @property
    def user(self) -> str:
        """The last thing that the user, or a delegating leader, said."""
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def own(self) -> list[Message]:
        """This agent's replies and tool results since then."""
        since = itertools.takewhile(lambda message: message.role != "user", reversed(self.messages))
        return [message for message in since if message.author == self.path][::-1]

    @property
    def results(self) -> list[str]:
        """The results of those tool calls."""
        return [message.content for message in self.own if message.role == "tool"]

    @property
    def text(self) -> str:
        """The content of all the messages."""
        return "\n".join(message.content for message in self.messages)


class Model(ABC):
    name: str

    @abstractmethod
    async def reply(self, ctx: Context, prompt: Prompt, stream: TextStream | None) -> Message:
        """Answer the prompt. Report tokens with `ctx.spend`, and write text to `stream` as it comes."""

    def check(self) -> None:  # noqa: B027
        """See `Actor.check`."""

    def warm_up(self) -> None:  # noqa: B027
        """See `Actor.warm_up`."""


def as_text(value: Any) -> str:
    """How a model is shown a value: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:  # such as bytes that are not text
        return repr(value)


def call_tool(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call, for a script or a router to return."""
    return ToolCall(name, json.dumps(arguments, default=to_jsonable_python))
