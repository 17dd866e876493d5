"""The server's side of the Chat Completions format. There is no I/O here."""

import re
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from elenco.actors.models.chat import Message, Prompt, ToolSpec

MODEL = "simulated"


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None

    def read(self) -> Message:
        text = "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        return Message("system" if self.role == "developer" else self.role, text or "")


class _Function(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(msgspec.Struct):
    function: _Function


class Request(msgspec.Struct):
    messages: list[_Message]
    tools: list[_Tool] | None = None
    stream: bool | None = None

    def prompt(self) -> Prompt:
        functions = (tool.function for tool in self.tools or ())
        tools = [ToolSpec(each.name, each.description, each.parameters) for each in functions]
        return Prompt([message.read() for message in self.messages], tools)


def whole(prompt: Prompt, reply: Message) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.content or None}
    if reply.tool_calls:
        message["tool_calls"] = _calls(reply)
    choice = {"index": 0, "message": message, "finish_reason": _reason(reply)}
    return _envelope("chat.completion") | {"choices": [choice], "usage": _usage(prompt, reply)}


def chunks(prompt: Prompt, reply: Message) -> Iterator[dict[str, Any]]:
    """The same reply a word at a time, and then its usage."""
    envelope = _envelope("chat.completion.chunk")

    def chunk(reason: str | None = None, **delta: Any) -> dict[str, Any]:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk(role="assistant")
    for word in re.findall(r"\S+\s*|\s+", reply.content):
        yield chunk(content=word)
    for index, call in enumerate(_calls(reply)):
        yield chunk(tool_calls=[{"index": index, **call}])
    yield chunk(_reason(reply))
    yield envelope | {"choices": [], "usage": _usage(prompt, reply)}


def _envelope(kind: str) -> dict[str, Any]:
    return {
        "id": f"simulated-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": MODEL,
    }


def _calls(reply: Message) -> list[dict[str, Any]]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]


def _reason(reply: Message) -> str:
    return "tool_calls" if reply.tool_calls else "stop"


def _usage(prompt: Prompt, reply: Message) -> dict[str, int]:
    """A word counts as a token."""
    read = len(prompt.text.split())
    written = len(" ".join([reply.content, *(call.arguments for call in reply.tool_calls)]).split())
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
