"""Agno: a team whose leader delegates."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import workload
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent as MemberText
from agno.run.team import RunContentEvent as LeaderText
from agno.team import Team

from contenders import Desk, serve, tune_collector
from contenders.transport import openai_client


@asynccontextmanager
async def desk(url: str, store: str | None, *, tuned: bool = True) -> AsyncIterator[Desk]:
    os.environ["AGNO_TELEMETRY"] = "false"  # it would override the flags below
    async with openai_client(url) if tuned else nullcontext() as client:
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
            db=SqliteDb(db_file=store) if store else None,  # AsyncSqliteDb takes more CPU
            telemetry=False,
        )

        async def ask(question: str, session_id: str) -> object:
            return (await team.arun(question, session_id=session_id, stream=False)).content

        async def stream(question: str, session_id: str) -> str:
            events = team.arun(question, session_id=session_id, stream=True)
            return "".join([e.content or "" async for e in events if isinstance(e, MemberText | LeaderText)])

        if tuned:
            tune_collector()
        yield Desk(ask, stream)


if __name__ == "__main__":
    serve(desk, ["agno", "openai", "aiohttp", "uvloop"])
