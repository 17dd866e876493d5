"""Agno in memory: one process, no database."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import openai
import workload
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.team import Team

from contenders import Ask, serve, tune_collector


@asynccontextmanager
async def desk(url: str) -> AsyncIterator[Ask]:
    os.environ["AGNO_TELEMETRY"] = "false"  # it would override the flags below
    # The SDK's default transport scans its whole pool for each request. These are Elenco's limits.
    http = openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0, keepalive_expiry=15))
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http, timeout=None) as client:
        model = OpenAIChat(id=workload.MODEL, base_url=url, api_key="none", async_client=client)
        members = [
            Agent(
                id=name,
                name=name,
                role=description,
                model=model,
                instructions=workload.member_instructions(name),
                tools=[workload.look_up_order],
                telemetry=False,
            )
            for name, description in workload.MEMBERS.items()
        ]
        team = Team(
            name="desk",
            model=model,
            members=members,
            instructions=workload.LEADER_INSTRUCTIONS,
            telemetry=False,
        )

        async def ask(question: str, session_id: str) -> object:
            return (await team.arun(question, session_id=session_id)).content

        tune_collector()
        yield ask


if __name__ == "__main__":
    serve(desk, ["agno", "openai", "aiohttp", "uvloop"])
