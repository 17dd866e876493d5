"""Images and files, for a message or a tool's result to carry beside its text."""

import base64
import io
import mimetypes
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elenco.actors.errors import BadValue
from elenco.actors.protocol.values import stored_as

MAX_BYTES = 12 * 2**20  # leaves room for text in a message of 16 MiB
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Source = str | os.PathLike[str] | bytes


@dataclass(frozen=True, init=False, repr=False)
class Media:
    """A `str` is only ever a URL, so that text from a user or a model cannot name a file to read."""

    name: str
    media_type: str
    data: bytes
    url: str

    def __init__(self, source: Source, media_type: str = "", *, name: str = "") -> None:
        data, url = b"", ""
        if isinstance(source, os.PathLike):
            name, data = name or Path(source).name, _read(Path(source))
        elif isinstance(source, bytes | bytearray):
            data = bytes(source)
        elif isinstance(source, str) and source.startswith(("https://", "http://")):
            url = source
        else:
            raise BadValue(f"{source!r:.80} is not an http(s) URL. Pass a file as Path(...), or its bytes.")
        media_type = media_type or mimetypes.guess_type(name, strict=False)[0] or ""
        vars(self).update(name=name, media_type=media_type, data=data, url=url)
        if not (data or url):
            raise BadValue(f"{self!r} is empty. Check that it was saved.")
        if len(data) > MAX_BYTES:
            raise BadValue(f"{self!r} is over {MAX_BYTES // 2**20} MiB. Make it smaller, or pass its URL.")

    @property
    def link(self) -> str:
        """The URL, or the content as a data URL."""
        return self.url or f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or self.url or self.media_type!r})"


@stored_as("image")
class Image(Media):
    """A PNG, JPEG, GIF or WebP image, from a `Path`, bytes or an http(s) URL.

    Example:
        await rt.run(["What is this?", Image(Path("photo.png"))])
    """

    def __init__(self, source: Source, media_type: str = "", *, name: str = "") -> None:
        super().__init__(source, media_type, name=name)
        if self.data and self.media_type not in IMAGE_TYPES:
            raise BadValue(
                f"{self!r} has the type {self.media_type or 'unknown'}. Convert it to PNG, JPEG, GIF or "
                "WebP, or say that it is one, as in Image(data, 'image/png')."
            )


@stored_as("file")
class File(Media):
    """A PDF, or a file whose `media_type` is given, is sent as it is. Any other is read as UTF-8 text."""

    def __init__(self, source: Source, media_type: str = "", *, name: str = "") -> None:
        super().__init__(source, media_type, name=name)
        if self.data and not media_type and self.media_type != "application/pdf":
            vars(self)["media_type"] = "text/plain"
        if self.is_text:
            vars(self)["data"] = self._as_text().encode()

    @property
    def is_text(self) -> bool:
        """Whether models are given its content as text, inside the message."""
        return bool(self.data) and self.media_type.startswith("text/")

    def _as_text(self) -> str:
        try:
            if "\0" not in (text := io.TextIOWrapper(io.BytesIO(self.data), "utf-8-sig").read()):
                return text
        except UnicodeDecodeError:
            pass
        raise BadValue(
            f"{self!r} is not UTF-8 text. Save it as UTF-8 or PDF, or give its media type to send it as is."
        )


def media_of(value: Any) -> list[Media]:
    """The images and files in a message, which is one of them or a list with some in it."""
    return [part for part in parts_of(value) if isinstance(part, Media)]


def parts_of(value: Any) -> list[Any]:
    """The items of a list that holds media. Any other value is one part."""
    several = isinstance(value, list | tuple) and any(isinstance(part, Media) for part in value)
    return list(value) if several else [value]


def with_media(message: Any, media: list[Media]) -> Any:
    """The message with these attached, unless it has them."""
    missing = [each for each in media if each not in media_of(message)]
    return [*parts_of(message), *missing] if missing else message


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadValue(f"cannot read {path}: {error.strerror}. Check the path.") from None
