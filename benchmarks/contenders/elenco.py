"""Elenco with its defaults: the embedded Ray, and a synced journal in SQLite."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
import workload

from contenders import Ask, serve
from elenco import Agent, OpenAIModel, Runtime, Team


@asynccontextmanager
async def desk(url: str) -> AsyncIterator[Ask]:
    os.environ.pop("RAY_ADDRESS", None)
    model = OpenAIModel(workload.MODEL, base_url=url, api_key="none")
    members = [
        Agent(
            name,
            description=description,
            model=model,
            instructions=workload.member_instructions(name),
            tools=[workload.look_up_order],
        )
        for name, description in workload.MEMBERS.items()
    ]
    team = Team("desk", model=model, members=members, instructions=workload.LEADER_INSTRUCTIONS)

    # /tmp is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="elenco-desk-", dir="/var/tmp") as folder:
        async with Runtime(team, store=f"sqlite:///{folder}/desk.db") as runtime:
            await _require_counted(runtime)

            async def ask(question: str, session_id: str) -> object:
                return (await runtime.run(question, session_id=session_id)).output

            yield ask


async def _require_counted(runtime: Runtime) -> None:
    """The harness measures this process's tree, so an actor outside it would work for free."""
    tree = {child.pid for child in psutil.Process().children(recursive=True)}
    if outside := [actor for actor in await runtime.actors() if actor.pid not in tree]:
        raise RuntimeError(f"these actors would not be measured: {outside}")


if __name__ == "__main__":
    serve(desk, ["elenco", "ray", "openai", "aiohttp", "uvloop"])
