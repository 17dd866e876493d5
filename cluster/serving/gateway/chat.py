"""Chat Completions' messages as a run's input, and a run's text as a stream that can only grow."""

import base64
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from elenco.actors.client.events import Event
from elenco.actors.errors import BadValue
from elenco.actors.models.chat import Message, message_from
from elenco.actors.models.media import File, Image, Media


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ImageUrl(BaseModel):
    url: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


class FileData(BaseModel):
    file_data: str
    filename: str = ""


class FilePart(BaseModel):
    type: Literal["file"]
    file: FileData


Part = Annotated[TextPart | ImagePart | FilePart, Field(discriminator="type")]


class ChatMessage(BaseModel):
    """One message of a Chat Completions request."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None

    def value(self) -> Any:
        """Text, or a list of text and media."""
        if not isinstance(self.content, list):
            return self.content or ""
        parts = [_value(part) for part in self.content]
        texts = [part for part in parts if isinstance(part, str)]
        return "\n".join(texts) if texts == parts else parts


def conversation(messages: list[ChatMessage]) -> tuple[Any, list[Message]]:
    """The last message, and those before it. The caller's own tools, which no agent has, are left out."""
    *earlier, last = messages
    if last.role != "user":
        raise BadValue(f"the last message has the role {last.role!r}. End with the user's.")
    return last.value(), [
        message_from("system" if each.role == "developer" else each.role, each.value())
        for each in earlier
        if each.content and each.role != "tool"
    ]


def _value(part: Part) -> str | Media:
    if isinstance(part, TextPart):
        return part.text
    kind, link, name = (
        (Image, part.image_url.url, "")
        if isinstance(part, ImagePart)
        else (File, part.file.file_data, part.file.filename)
    )
    if not (found := re.match(r"data:([\w.+/-]*)[^,]*;base64,", link)):
        if not link.startswith(("https://", "http://")):
            raise BadValue(f"{link!r:.40} is not a URL. Send an http(s) one, or data:TYPE;base64,DATA.")
        return kind(link, name=name)
    try:
        return kind(base64.b64decode(link[found.end() :]), found[1], name=name)
    except ValueError as error:
        raise BadValue(f"a message's data URL is not base64: {error}.") from None


class AppendOnlyText:
    """Turns a run's text events into deltas for a chat client, which cannot take text back.

    When a retry repeats text that was sent, it is not sent again. Text that differs follows a blank line.
    `voices` are the paths of the agents whose text is for the user.
    """

    def __init__(self, voices: Collection[str]) -> None:
        self._voices = voices
        self._step = ""
        self._said = ""  # by the current attempt at that step
        self._sent = ""  # since the last break

    def add(self, event: Event) -> str:
        """The text to send for this event, which may be empty."""
        if event.path not in self._voices or event.type not in ("text_delta", "text_reset", "model_started"):
            return ""
        if event.position != self._step or event.type != "text_delta":
            self._step, self._said = event.position, ""
        self._said += event.text
        return "" if self._sent.startswith(self._said) else self._catch_up(self._said)

    def finish(self, answer: str) -> str:
        """The text that is still to be sent for the client to have the whole answer."""
        return "" if self._sent.strip() == answer.strip() else self._catch_up(answer)

    def _catch_up(self, text: str) -> str:
        sent, self._sent = self._sent, text
        return text[len(sent) :] if text.startswith(sent) else f"\n\n{text}"
