"""The floor: the same four calls from a bare aiohttp loop, with no SDK, validation or record."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import workload

from contenders import Ask, serve, tune_collector


def _schema(name: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_DELEGATE = _schema("delegate_task_to_member", member_id="string", task="string")
_LOOK_UP = _schema("look_up_order", order="integer")


@asynccontextmanager
async def desk(url: str) -> AsyncIterator[Ask]:
    async def converse(
        instructions: str, task: str, schema: dict[str, Any], tool: Callable[..., Awaitable[str]]
    ) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
        while True:
            body = {"model": workload.MODEL, "messages": messages, "tools": [schema]}
            async with http.post(f"{url}/chat/completions", json=body) as response:
                message = (await response.json())["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                result = await tool(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def delegate(member_id: str, task: str) -> str:
        return await converse(workload.member_instructions(member_id), task, _LOOK_UP, workload.look_up_order)

    async def ask(question: str, session_id: str) -> str:
        return await converse(workload.LEADER_INSTRUCTIONS, question, _DELEGATE, delegate)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:
        tune_collector()
        yield ask


if __name__ == "__main__":
    serve(desk, ["aiohttp", "uvloop"])
