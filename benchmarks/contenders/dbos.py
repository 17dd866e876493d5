"""DBOS under Pydantic AI: a session is a workflow, and each model call and the tool is a step."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import workload
from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from contenders import Desk, serve, tune_collector
from contenders.pydantic_ai import agents, require_durable
from contenders.transport import openai_client


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    assert store
    database = store if store.startswith("postgresql://") else f"sqlite:///{store}"
    DBOS(
        config={"name": "desk", "system_database_url": database, "enable_otlp": False, "log_level": "WARNING"}
    )
    async with openai_client(url) as client:
        leader, *_ = agents(client, DBOSDurability, DBOS.step()(workload.look_up_order))

        @DBOS.workflow()
        async def session(question: str) -> str:
            return (await leader.run(question)).output

        async def ask(question: str, session_id: str) -> str:
            with SetWorkflowID(session_id):
                return await session(question)

        DBOS.launch()
        try:
            tune_collector()
            yield Desk(ask)
            require_durable(
                [step["function_name"] for step in await DBOS.list_workflow_steps_async("session-0")]
            )
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    serve(desk, ["dbos", "pydantic-ai-slim", "openai", "aiohttp", "uvloop"])
