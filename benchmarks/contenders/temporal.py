"""Temporal under Pydantic AI: a session is a workflow, and each model call and the tool is an activity.

The server is this process's child, so its CPU and memory are counted.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import environments
import workload
from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from scratch import free_port
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from contenders import Desk, serve, tune_collector
from contenders.pydantic_ai import agents, require_durable
from contenders.transport import openai_client

QUEUE = "desk"
START_SECONDS = 60
UNCHECKED_SESSION = 10**9

team: list[Agent] = []  # a workflow's class must be at the top of a module, so it finds the leader here


@workflow.defn
class Session:
    @workflow.run
    async def run(self, question: str) -> str:
        return (await team[0].run(question)).output


@asynccontextmanager
async def server(store: str) -> AsyncIterator[Client]:
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        environments.temporal_program(),
        *(
            "server",
            "start-dev",
            "--headless",
            "--ip",
            "127.0.0.1",
            "--port",
            str(port),
            "--log-level",
            "error",
        ),
        *(
            "--db-filename",
            store,
            "--sqlite-pragma",
            "journal_mode=wal",
            "--sqlite-pragma",
            "synchronous=full",
        ),
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
        *("--disable-config-file", "--disable-config-env"),
        env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
    )
    try:
        yield await asyncio.wait_for(_connect(port, process), START_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _connect(port: int, process: asyncio.subprocess.Process) -> Client:
    while process.returncode is None:
        with suppress(RuntimeError):
            return await Client.connect(f"127.0.0.1:{port}", plugins=[PydanticAIPlugin()])
        await asyncio.sleep(0.1)
    raise RuntimeError("Temporal's server did not start. Its error is above.")


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    assert store
    async with openai_client(url) as models, server(store) as client:
        # As an activity, a delegation would hide the member's calls from the history.
        team[:] = agents(models, TemporalDurability, workload.look_up_order, {"temporal": False})

        async def ask(question: str, session_id: str) -> str:
            return await client.execute_workflow(
                Session.run, question, id=session_id, task_queue=QUEUE, request_eager_start=True
            )

        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Session],
            plugins=[AgentPlugin(agent) for agent in team],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            # Workflows that start together and wait for the first imports are taken for deadlocked.
            await ask(workload.question(UNCHECKED_SESSION), "first")
            tune_collector()
            yield Desk(ask)
        history = await client.get_workflow_handle("session-0").fetch_history()
        scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
        require_durable([each.activity_type.name for each in scheduled if each.activity_type.name])


if __name__ == "__main__":
    serve(desk, ["temporalio", "pydantic-ai-slim", "openai", "aiohttp", "uvloop"])
