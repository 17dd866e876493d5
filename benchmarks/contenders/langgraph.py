"""LangGraph: a supervisor that hands off to a member, and speaks again when the member has answered."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import workload
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph_supervisor import create_handoff_tool, create_supervisor

from contenders import Desk, serve, tune_collector
from contenders.transport import http_client


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"
    saver = AsyncSqliteSaver.from_conn_string(store) if store else nullcontext()
    async with http_client() as http, saver as checkpointer:
        model = ChatOpenAI(
            model=workload.MODEL, base_url=url, api_key="none", http_async_client=http, http_socket_options=()
        )
        members = [
            create_agent(
                model, [workload.look_up_order], system_prompt=workload.member_instructions(name), name=name
            )
            for name in workload.MEMBERS
        ]
        graph = create_supervisor(
            members,
            model=model,
            prompt=workload.LEADER_INSTRUCTIONS,
            tools=[
                create_handoff_tool(agent_name=name, description=d) for name, d in workload.MEMBERS.items()
            ],
            add_handoff_back_messages=False,  # two messages fewer to send and to store
        ).compile(checkpointer=checkpointer)

        async def ask(question: str, session_id: str) -> object:
            config = {"configurable": {"thread_id": session_id}}
            state = await graph.ainvoke({"messages": [{"role": "user", "content": question}]}, config)
            return state["messages"][-1].content

        tune_collector()
        yield Desk(ask)


if __name__ == "__main__":
    serve(desk, ["langgraph", "langgraph-supervisor", "langchain", "openai", "aiohttp", "uvloop"])
