"""Elenco with its defaults: the embedded Ray, and a synced journal in SQLite."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
import workload

from contenders import Desk, serve
from elenco import Agent, OpenAIModel, Runtime, Team


def member(name: str, model: OpenAIModel, description: str = "") -> Agent:
    instructions, tools = workload.member_instructions(name), [workload.look_up_order]
    return Agent(name, description=description, model=model, instructions=instructions, tools=tools)


def team(url: str) -> Team:
    model = OpenAIModel(workload.MODEL, base_url=url, api_key="none")
    members = [member(name, model, description) for name, description in workload.MEMBERS.items()]
    return Team("desk", model=model, members=members, instructions=workload.LEADER_INSTRUCTIONS)


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    os.environ.pop("RAY_ADDRESS", None)
    async with Runtime(team(url), store=f"sqlite:///{store}") as runtime:

        async def ask(question: str, session_id: str) -> object:
            return (await runtime.run(question, session_id=session_id)).output

        async def stream(question: str, session_id: str) -> str:
            run = await runtime.start(question, session_id=session_id, stream=True)
            return "".join([event.text async for event in run.events()])

        await require_counted(runtime)
        yield Desk(ask, stream)
        await require_counted(runtime)  # hosts may have been added under load


async def require_counted(runtime: Runtime) -> None:
    """The harness measures this process's tree, so an actor outside it would work for free."""
    tree = {child.pid for child in psutil.Process().children(recursive=True)}
    if outside := [actor for actor in await runtime.actors() if actor.pid not in tree]:
        raise RuntimeError(f"these actors would not be measured: {outside}")


if __name__ == "__main__":
    serve(desk, ["elenco", "ray", "openai", "aiohttp", "uvloop"])
