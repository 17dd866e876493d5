"""LlamaIndex: an orchestrator that has the members as its tools."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import workload
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai import OpenAI
from sqlalchemy.ext.asyncio import create_async_engine

from contenders import Desk, serve, tune_collector
from contenders.transport import openai_client


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    async with openai_client(url) as client, _chat_store(store) if store else nullcontext() as chats:
        # It refuses a name that is not one of OpenAI's.
        llm = OpenAI(model="gpt-4o-mini", api_base=url, api_key="none", async_openai_client=client)

        def agent(name: str, instructions: str, tools: list[object]) -> FunctionAgent:
            return FunctionAgent(name=name, llm=llm, system_prompt=instructions, tools=tools, streaming=False)

        def member_tool(name: str, description: str) -> FunctionTool:
            member = agent(name, workload.member_instructions(name), [workload.look_up_order])

            async def delegate(input: str) -> str:
                return str(await member.run(user_msg=input))

            return FunctionTool.from_defaults(async_fn=delegate, name=f"ask_{name}", description=description)

        tools = [member_tool(name, description) for name, description in workload.MEMBERS.items()]
        leader = agent("desk", workload.LEADER_INSTRUCTIONS, tools)

        async def ask(question: str, session_id: str) -> str:
            memory = Memory.from_defaults(session_id=session_id, chat_store=chats) if store else None
            return str(await leader.run(user_msg=question, memory=memory))

        tune_collector()
        yield Desk(ask)


@asynccontextmanager
async def _chat_store(path: str) -> AsyncIterator[SQLAlchemyChatStore]:
    """One for all sessions, where `Memory` would make an engine and check its table for each."""
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}", connect_args={"timeout": 60})
    try:
        async with engine.connect() as connection:
            await connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # as the other peers do themselves
        chats = SQLAlchemyChatStore(table_name="memory", async_engine=engine)
        await chats.get_keys()  # makes the table, which sessions would race to do
        yield chats
    finally:
        await engine.dispose()


if __name__ == "__main__":
    serve(desk, ["llama-index-core", "llama-index-workflows", "openai", "aiohttp", "uvloop"])
