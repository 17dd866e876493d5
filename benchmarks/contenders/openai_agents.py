"""The OpenAI Agents SDK: a manager that has the members as its tools."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, nullcontext

import workload
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)

from contenders import Desk, serve, tune_collector
from contenders.transport import openai_client


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    set_tracing_disabled(True)
    async with openai_client(url) as client:
        model = OpenAIChatCompletionsModel(workload.MODEL, client)
        look_up = function_tool(workload.look_up_order)
        tools = []
        for name, description in workload.MEMBERS.items():
            member = Agent(
                name, model=model, instructions=workload.member_instructions(name), tools=[look_up]
            )
            tools.append(member.as_tool(f"ask_{name}", description))
        leader = Agent("desk", model=model, instructions=workload.LEADER_INSTRUCTIONS, tools=tools)

        async def ask(question: str, session_id: str) -> object:
            with closing(SQLiteSession(session_id, store)) if store else nullcontext() as session:
                return (await Runner.run(leader, question, session=session)).final_output

        with ExitStack() as stack:
            if store:  # SQLite folds its log into the file whenever the last connection closes
                await stack.enter_context(closing(SQLiteSession("kept-open", store))).get_items()
            tune_collector()
            yield Desk(ask)


if __name__ == "__main__":
    serve(desk, ["openai-agents", "openai", "aiohttp", "uvloop"])
