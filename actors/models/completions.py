"""The Chat Completions format: from our messages, and back to them. There is no I/O here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from elenco.actors.errors import ModelError
from elenco.actors.models.chat import Message, Prompt, ToolCall

DONE = "[DONE]"


def request_body(model: str, prompt: Prompt, settings: Mapping[str, Any], *, stream: bool) -> dict[str, Any]:
    body = {**settings, "model": model, "messages": [_outgoing(message) for message in prompt.messages]}
    if prompt.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.parameters},
            }
            for t in prompt.tools
        ]
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _outgoing(message: Message) -> dict[str, Any]:
    content = message.content.encode(errors="replace").decode()  # a lone surrogate cannot be sent
    outgoing: dict[str, Any] = {"role": message.role, "content": content}
    if message.name:
        outgoing["name"] = message.name
    if message.role == "tool":
        outgoing["tool_call_id"] = message.call_id
    elif message.tool_calls:
        outgoing["content"] = content or None
        outgoing["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _sendable(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return outgoing


def _sendable(arguments: str) -> str:
    """Some servers refuse every later request once the history holds arguments that are not a JSON object."""
    try:
        msgspec.json.decode(arguments, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return "{}"
    return arguments


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Content(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Content | None = None
    delta: _Content | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_chunk = msgspec.json.Decoder(_Chunk)


@dataclass(slots=True)
class _OpenCall:
    index: int | None
    id: str
    name: str = ""
    arguments: str = ""


class Assembly:
    """Builds a reply from a stream's chunks. A reply that was not streamed is a stream of one chunk."""

    def __init__(self) -> None:
        self.usage: dict[str, int] = {}
        self.finished = False
        self._reason: str | None = None
        self._text: list[str] = []
        self._refusal = ""
        self._calls: list[_OpenCall] = []

    def add(self, data: str | bytes) -> str:
        """Take one chunk, and return its text."""
        if data == DONE:
            self.finished = True
            return ""
        try:
            chunk = _chunk.decode(data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ModelError(
                f"sent something that is not a chat completion ({error}). Check base_url=."
            ) from None
        if chunk.error:
            raise ModelError(f"failed in mid-reply: {describe(chunk.error)}")
        if usage := chunk.usage:
            self.usage = {
                "input_tokens": usage.prompt_tokens or 0,
                "output_tokens": usage.completion_tokens or 0,
            }
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        self._reason = choice.finish_reason or self._reason
        self.finished |= bool(choice.finish_reason or choice.message)
        content = choice.message or choice.delta or _Content()
        self._refusal += content.refusal or ""
        for call in content.tool_calls or ():
            self._add_call(call, whole=choice.message is not None)
        self._text.append(content.content or "")
        return self._text[-1]

    def message(self) -> Message:
        if self._refusal or self._reason == "content_filter":
            raise ModelError(f"refused to answer: {self._refusal or 'a content filter stopped the reply.'}")
        if self._reason == "length" and not self._calls:
            raise ModelError("was cut off at its token limit. Raise the limit in settings=, or ask for less.")
        calls = [ToolCall(call.name, call.arguments.strip() or "{}", call.id) for call in self._calls]
        return Message("assistant", "".join(self._text), calls)

    def _add_call(self, piece: _Call, *, whole: bool) -> None:
        function = piece.function or _Function()
        call = next((call for call in reversed(self._calls) if call.index == piece.index), None)
        # Some servers send parallel calls all at one index, so a new id or a second name starts a call too.
        if whole or call is None or (function.name and call.name and not (piece.id and piece.id == call.id)):
            self._calls.append(call := _OpenCall(piece.index, piece.id or ""))
        call.name = function.name or call.name
        arguments = function.arguments
        call.arguments += json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""


def describe(error: object) -> str:
    """The readable part of a server's error."""
    return str(error.get("message") or error if isinstance(error, dict) else error)
