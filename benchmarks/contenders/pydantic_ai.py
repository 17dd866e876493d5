"""The desk in Pydantic AI, which both DBOS and Temporal make durable. The members are the leader's tools."""

from collections.abc import Awaitable, Callable
from typing import Any

import openai
import workload
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

#: The four model calls and the tool.
DURABLE_STEPS = workload.CALLS_PER_SESSION + 1


def agents(
    client: openai.AsyncOpenAI,
    durability: Callable[[], Any],
    look_up: Callable[[int], Awaitable[str]],
    delegation_metadata: dict[str, Any] | None = None,
) -> list[Agent]:
    """The leader, and then the members."""
    model = OpenAIChatModel(workload.MODEL, provider=OpenAIProvider(openai_client=client))

    def agent(name: str, instructions: str, tools: list[Any]) -> Agent:
        return Agent(model, name=name, instructions=instructions, tools=tools, capabilities=[durability()])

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
