"""Chat Completions: from our messages, and back to them."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from elenco.actors.errors import ModelError, ModelUnavailable
from elenco.actors.models.chat import TOOL_CHOICES, Message, Prompt, ToolCall
from elenco.actors.models.media import Image, Media
from elenco.actors.models.providers import api
from elenco.actors.models.providers.failures import failure

#: Any other field of a reply is the provider's own, and goes back to it.
_STANDARD = {"role", "content", "refusal", "tool_calls", "function_call", "annotations", "audio", "name"}
_STANDARD_IN_A_CALL = {"index", "id", "type", "function"}
#: These two refuse a history of tool calls that lacks their fields, so another model's calls get stand-ins.
_GEMINI_STAND_IN = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
_DEEPSEEK_STAND_IN = {"reasoning_content": ""}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Piece(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Content(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(msgspec.Struct):
    message: dict[str, Any] | None = None
    delta: dict[str, Any] | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    def counts(self) -> dict[str, int]:
        read, written = self.prompt_tokens or 0, self.completion_tokens or 0
        unlisted = max(0, (self.total_tokens or 0) - read - written)  # Gemini counts thoughts only there
        cached = (self.prompt_tokens_details or _Details()).cached_tokens or self.prompt_cache_hit_tokens
        return {
            "input_tokens": read,
            "output_tokens": written + unlisted,
            "cached_tokens": cached or 0,
            "reasoning_tokens": (self.completion_tokens_details or _Details()).reasoning_tokens or unlisted,
        }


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
    extra: dict[str, Any] = field(default_factory=dict)


class Completion(api.Exchange):
    path = "/chat/completions"
    called = "a chat completion"

    def __init__(self, model: str, origin: str) -> None:
        super().__init__(model, origin)
        self._reason: str | None = None
        self._text: list[str] = []
        self._refusal = ""
        self._calls: list[_OpenCall] = []
        self._extra: dict[str, Any] = {}

    def body(self, prompt: Prompt, settings: Mapping[str, Any], *, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": list(self._transcript(prompt.messages))}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": spec.fields()} for spec in prompt.tools]
            if (choice := prompt.tool_choice) != "auto":
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in TOOL_CHOICES else named
        else:
            settings = {**settings, "parallel_tool_calls": None}  # OpenAI refuses it without tools
            if prompt.schema:  # beside tools, a schema keeps local servers from calling any
                held = {"type": "json_schema", "json_schema": {"name": "answer", "schema": prompt.schema}}
                body["response_format"] = {"type": "json_object"} if self._is("deepseek") else held
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        else:
            settings = {**settings, "stream_options": None}
        return api.overridden(body, settings)

    def _is(self, family: str) -> bool:
        return family in self.model.lower()

    def _transcript(self, messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
        for results, run in itertools.groupby(messages, lambda message: message.role == "tool"):
            group = list(run)
            yield from map(self._outgoing, group)
            if results and (media := [each for message in group for each in message.media]):
                yield self._outgoing(Message("user", "The tools returned these.", media=media))

    def _outgoing(self, message: Message) -> dict[str, Any]:
        text = api.sendable(message.content)
        outgoing = {**message.extra.get(self.origin, {}), "role": message.role, "content": text}
        if message.name:
            outgoing["name"] = message.name
        if message.role == "tool":
            outgoing["tool_call_id"] = message.call_id
        elif message.media:
            outgoing["content"] = [{"type": "text", "text": text}, *map(_part, message.media)]
        elif message.tool_calls:
            signed = any(
                self.origin in each for each in [message.extra, *(c.extra for c in message.tool_calls)]
            )
            stand_in = _GEMINI_STAND_IN if self._is("gemini") and not signed else {}
            outgoing["content"] = text or None
            outgoing["tool_calls"] = [
                {
                    **call.extra.get(self.origin, stand_in),
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": api.sendable_arguments(call)},
                }
                for call in message.tool_calls
            ]
            if self._is("deepseek"):
                return _DEEPSEEK_STAND_IN | outgoing
        return outgoing

    def _take(self, data: str | bytes) -> str:
        if data == api.DONE:
            self.finished = self.over = True
            return ""
        chunk = _chunk.decode(data)
        if chunk.error:
            raise failure(chunk.error)
        if chunk.usage:
            self.usage = chunk.usage.counts()
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        self._reason = choice.finish_reason or self._reason
        self.finished |= bool(choice.finish_reason or choice.message)
        fields = choice.message or choice.delta or {}
        content = msgspec.convert(fields, _Content)
        _keep(self._extra, fields, _STANDARD)
        self._refusal += content.refusal or ""
        for piece in content.tool_calls or ():
            call = self._add_to_call(msgspec.convert(piece, _Piece), whole=choice.message is not None)
            _keep(call.extra, piece, _STANDARD_IN_A_CALL)
        self._text.append(content.content or "")
        return self._text[-1]

    def _add_to_call(self, piece: _Piece, *, whole: bool) -> _OpenCall:
        """Parallel calls can share an index, so a new id, name or JSON object starts a call too."""
        function = piece.function or _Function()
        text = json.dumps(function.arguments) if isinstance(function.arguments, dict) else function.arguments
        rivals = [] if whole else [call for call in reversed(self._calls) if call.index == piece.index]
        call = next((call for call in rivals if piece.id and call.id == piece.id), next(iter(rivals), None))
        if (
            call is None
            or (function.name and call.name and (function.name, piece.id or call.id) != (call.name, call.id))
            or (text and text.lstrip().startswith("{") and api.is_object(call.arguments))
        ):
            self._calls.append(call := _OpenCall(piece.index, piece.id or "", call.name if call else ""))
        call.name = function.name or call.name
        call.arguments += text or ""
        return call

    def message(self) -> Message:
        if self._reason in ("error", "abort", "insufficient_system_resource"):
            raise ModelUnavailable(f"gave up in mid-reply, with the reason {self._reason!r}.")
        calls = [ToolCall(c.name, c.arguments.strip(), c.id, self._ours(c.extra)) for c in self._calls]
        filtered, cut_off = self._reason == "content_filter", self._reason == "length"
        api.require_whole(calls, refusal=self._refusal, filtered=filtered, cut_off=cut_off)
        calls = [ToolCall(call.name, call.arguments or "{}", call.id, call.extra) for call in calls]
        return Message("assistant", "".join(self._text), calls, extra=self._ours(self._extra))

    def _ours(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {self.origin: fields} if fields else {}


def _keep(kept: dict[str, Any], fields: dict[str, Any], standard: set[str]) -> None:
    """Thoughts and lists come in pieces. Anything else is repeated whole, so the last stands."""
    for key, value in fields.items():
        if key not in standard and value is not None:
            thought = isinstance(value, str) and key in ("reasoning", "reasoning_content", "thinking")
            grows = (thought or isinstance(value, list)) and type(kept.get(key)) is type(value)
            kept[key] = kept[key] + value if grows else value


def _part(media: Media) -> dict[str, Any]:
    if isinstance(media, Image):
        return {"type": "image_url", "image_url": {"url": media.link}}
    if media.url:
        raise ModelError("cannot take a file's URL through Chat Completions. Pass its Path or its bytes.")
    return {"type": "file", "file": {"filename": media.name or "file", "file_data": media.link}}
