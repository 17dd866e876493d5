"""What takes the place of the user's models and tools on every host."""

import asyncio
import hashlib
from typing import Any
from weakref import WeakKeyDictionary

from elenco.actors.api.context import Context
from elenco.actors.models.model import Model
from elenco.actors.models.providers.openai import OpenAIModel
from elenco.actors.tools.mcp import MCPTools, RemoteTool
from elenco.actors.tools.tool import Tool
from elenco.cluster.devtools.mock_model.rules import LABEL
from elenco.topology.workflows.step import Step


class Substitutes:
    """Without `model_url` the models stay real, and without `tool_latency` the tools do."""

    def __init__(self, model_url: str | None, tool_latency: float | None) -> None:
        self._model_url = model_url
        self._tool_latency = tool_latency
        self._made: WeakKeyDictionary[object, object] = WeakKeyDictionary()

    def __call__(self, part: object) -> object:
        if isinstance(part, Tool | Step):
            # A tool without an effect acts only through its context, as the patterns' own tools do.
            acts = part.approval or (isinstance(part, Tool) and part.effect)
            return _Sleeper(self._tool_latency) if acts and self._tool_latency is not None else part
        if part not in self._made:
            if isinstance(part, Model) and self._model_url:
                self._made[part] = _SimulatedModel(part, self._model_url)
            elif isinstance(part, MCPTools) and self._tool_latency is not None:
                self._made[part] = _SimulatedServer(part)
        return self._made.get(part, part)

    def __reduce__(self) -> tuple[Any, ...]:
        return Substitutes, (self._model_url, self._tool_latency)


class _SimulatedModel(OpenAIModel):
    """It has the real model's limits, and none of its key, headers or settings."""

    def __init__(self, real: Model, url: str) -> None:
        super().__init__(
            real.name,
            base_url=url,
            api_key="",  # None would mean OPENAI_API_KEY
            api="chat",
            timeout=real.timeout,
            deadline=real.deadline,
            max_retries=real.max_retries,
            max_concurrency=real.max_concurrency,
            requests_per_minute=real.requests_per_minute,
            tokens_per_minute=real.tokens_per_minute,
            prices=real.prices,
            fallbacks=[_SimulatedModel(each, url) for each in real.fallbacks],
        )
        self.expected_output_tokens = real.expected_output_tokens
        self._account = f"simulated {real.account()}"

    def account(self) -> str:
        return self._account


class _Sleeper:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    async def invoke(self, *_: object) -> str:
        await asyncio.sleep(self._seconds)
        return f"{LABEL}Done."


class _SimulatedServer:
    """The server is never asked, so its tools are those that the definition names, or else one."""

    def __init__(self, real: MCPTools) -> None:
        own = hashlib.sha256(ascii((real.server.url, real.server.command)).encode()).hexdigest()[:6]
        names = sorted([*real.approvals, f"mcp_{own}"] if real.only is None else real.only)
        remote = [RemoteTool(real, name) for name in names]
        self._tools = [
            Tool(
                _remote,
                name=each.name,
                approval=bool(each.approval),
                on_crash=each.on_crash,
                timeout=each.timeout,
            )
            for each in remote
        ]

    async def tools(self, ctx: Context) -> list[Tool]:
        return self._tools

    def check(self) -> None:
        """It needs no SDK."""

    warm_up = check


async def _remote(query: str) -> str:
    """A tool of an MCP server."""
    return query
