"""Pydantic AI: a leader that has the members as its tools. DBOS and Temporal make the same agents durable."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import openai
import workload
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from contenders import Desk, serve, tune_collector
from contenders.transport import openai_client

#: The four model calls and the tool.
DURABLE_STEPS = workload.CALLS_PER_SESSION + 1


def agents(
    client: openai.AsyncOpenAI,
    durability: Callable[[], Any] | None = None,
    look_up: Callable[[int], Awaitable[str]] = workload.look_up_order,
    delegation_metadata: dict[str, Any] | None = None,
) -> list[Agent]:
    """The leader, and then the members."""
    model = OpenAIChatModel(workload.MODEL, provider=OpenAIProvider(openai_client=client))

    def agent(name: str, instructions: str, tools: list[Any]) -> Agent:
        capabilities = [durability()] if durability else []
        return Agent(model, name=name, instructions=instructions, tools=tools, capabilities=capabilities)

    def as_tool(member: Agent, description: str) -> Tool:
        async def delegate(input: str) -> str:
            return (await member.run(input)).output

        return Tool(
            delegate, name=f"ask_{member.name}", description=description, metadata=delegation_metadata
        )

    members = [agent(name, workload.member_instructions(name), [look_up]) for name in workload.MEMBERS]
    tools = list(map(as_tool, members, workload.MEMBERS.values()))
    return [agent("desk", workload.LEADER_INSTRUCTIONS, tools), *members]


def require_durable(steps: list[str]) -> None:
    if len(steps) != DURABLE_STEPS:
        raise RuntimeError(f"a session should record {DURABLE_STEPS} steps, but it recorded {steps}.")


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    async with openai_client(url) as client:
        leader, *_ = agents(client)

        async def ask(question: str, session_id: str) -> str:
            return (await leader.run(question)).output

        tune_collector()
        yield Desk(ask)


if __name__ == "__main__":
    serve(desk, ["pydantic-ai-slim", "openai", "aiohttp", "uvloop"])
