"""Chat messages, and what a model is. Nothing here belongs to one provider."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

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

    @property
    def user(self) -> str:
        """The last thing that the user, or a delegating leader, said."""
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def results(self) -> list[str]:
        """The tool results since then."""
        results: list[str] = []
        for message in self.messages:
            if message.role == "user":
                results = []
            elif message.role == "tool":
                results.append(message.content)
        return results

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
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:  # such as bytes that are not text
        return repr(value)
