"""Models behind OpenAI's API, or any server that speaks its Chat Completions."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from elenco.actors.errors import DefinitionError, require_count, require_seconds
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.text import TextStream
from elenco.actors.models import completions
from elenco.actors.models.chat import Message, Model, Prompt

OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str = field(repr=False)

    def conceal(self, text: str) -> str:
        """Servers quote the key that they refuse."""
        return text.replace(self.key, "***") if len(self.key) > 3 else text


class OpenAIModel(Model):
    """`base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY in the runtime's process.

    `settings` are added to each request, and `timeout` bounds each attempt.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        settings: Mapping[str, Any] | None = None,
        timeout: float = 600,
        max_retries: int = 3,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"OpenAIModel needs a model's name, such as 'gpt-5-mini', not {name!r}.")
        require_seconds(name, "timeout", timeout)
        require_count(name, "max_retries", max_retries, least=0)
        self.name = name
        self.timeout = timeout
        self.max_retries = max_retries
        self._settings = dict(settings or {})
        self._base_url = base_url
        self._api_key = api_key

    def check(self) -> None:
        endpoint = self._endpoint()
        try:
            parts = urlsplit(endpoint.url)
            valid = (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and not (parts.username or parts.query)
            )
        except ValueError:
            valid = False
        if not valid:
            raise DefinitionError(
                f"the base_url of model {self.name!r} must look like http://localhost:8000/v1. "
                "A key goes in api_key=."
            )
        if not endpoint.key and parts.hostname == urlsplit(OPENAI_URL).hostname:
            raise DefinitionError(f"model {self.name!r} has no key. Set OPENAI_API_KEY, or pass api_key=.")
        if not (endpoint.key.isascii() and endpoint.key.isprintable()):
            raise DefinitionError(
                f"the key of model {self.name!r} holds characters that no key has. Copy it again."
            )

    def warm_up(self) -> None:
        importlib.import_module("elenco.actors.models.openai_calls")

    async def reply(self, ctx: Context, prompt: Prompt, stream: TextStream | None) -> Message:
        from elenco.actors.models import openai_calls  # the SDK takes a second to import, so only hosts do

        body = completions.request_body(self.name, prompt, self._settings, stream=stream is not None)
        return await openai_calls.complete(ctx, self, self._endpoint(), body, stream)

    def _endpoint(self) -> Endpoint:
        url = self._base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        return Endpoint(url.strip(), (self._api_key or os.environ.get("OPENAI_API_KEY", "")).strip())

    def __getstate__(self) -> dict[str, Any]:
        # Other nodes do not have this process's environment.
        endpoint = self._endpoint()
        return vars(self) | {"_base_url": endpoint.url, "_api_key": endpoint.key}

    def __repr__(self) -> str:
        return f"OpenAIModel({self.name!r})"


def as_model(place: str, model: Model | str) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str) and model.startswith("openai:"):
        return OpenAIModel(model.removeprefix("openai:"))
    raise DefinitionError(
        f"model={model!r} is not a model. Write 'openai:gpt-5-mini' or OpenAIModel(...).", place=place
    )
