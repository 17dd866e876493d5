"""What the two APIs have in common. There is no I/O here."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from elenco.actors.errors import ContentFiltered, ModelError, ModelRefused, ModelTruncated
from elenco.actors.models.chat import Message, Prompt, ToolCall

DONE = "[DONE]"


class Exchange(ABC):
    """One request and its reply. A reply that was not streamed is a stream of one chunk.

    What a server needs back is kept in `Message.extra` under its `origin`, so no other server is sent it.
    """

    path: ClassVar[str]
    called: ClassVar[str]  # what a reply is called, for errors

    def __init__(self, model: str, origin: str) -> None:
        self.model = model
        self.origin = origin
        self.usage: dict[str, int] = {}
        self.finished = False  # the reply is whole
        self.over = False  # and nothing more will come, not even its usage

    @abstractmethod
    def body(self, prompt: Prompt, settings: Mapping[str, Any], *, stream: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _take(self, data: str | bytes) -> str: ...

    @abstractmethod
    def message(self) -> Message: ...

    def add(self, data: str | bytes) -> str:
        """Take one chunk, and return its text."""
        try:
            return self._take(data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.not_understood(str(error)) from None

    def not_understood(self, why: str) -> ModelError:
        return ModelError(f"sent something that is not {self.called} ({why}). Check base_url= and api=.")


def require_whole(calls: list[ToolCall], *, refusal: str, filtered: bool, cut_off: bool) -> None:
    if refusal:
        raise ModelRefused(f"refused to answer: {refusal}")
    if filtered:
        raise ContentFiltered("had its reply stopped by a content filter.")
    # Some servers report the limit after complete calls.
    if cut_off and not (calls and all(is_object(call.arguments) for call in calls)):
        raise ModelTruncated("was cut off at its token limit. Raise the limit in settings=, or ask for less.")


def is_object(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True


def sendable_arguments(call: ToolCall) -> str:
    """Some servers refuse every later request once the history holds arguments that are not a JSON object."""
    return call.arguments if is_object(call.arguments) else "{}"


def sendable(text: str) -> str:
    return text.encode(errors="replace").decode()  # a lone surrogate cannot be sent


def overridden(body: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The user's settings win. One that is an object adds to ours, and None removes a field."""
    for key, value in settings.items():
        both = key in ("text", "stream_options") and isinstance(value, dict) and key in body
        body[key] = body[key] | value if both else value
    return {key: value for key, value in body.items() if value is not None}
