"""The floor: the same four calls from a bare aiohttp loop, with no SDK, validation or record."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import workload

from contenders import Desk, serve, tune_collector


def _schema(name: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_DELEGATE = _schema("delegate_task_to_member", member_id="string", task="string")
_LOOK_UP = _schema("look_up_order", order="integer")


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    async def converse(
        instructions: str,
        task: str,
        schema: dict[str, Any],
        tool: Callable[..., Awaitable[str]],
        heard: list[str] | None,
    ) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
        body = {"model": workload.MODEL, "messages": messages, "tools": [schema], "stream": heard is not None}
        while True:
            async with http.post(f"{url}/chat/completions", json=body) as response:
                message = await (_whole(response) if heard is None else _streamed(response, heard))
            if not message.get("tool_calls"):
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                result = await tool(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def ask(question: str, session_id: str, heard: list[str] | None = None) -> str:
        async def delegate(member_id: str, task: str) -> str:
            instructions = workload.member_instructions(member_id)
            return await converse(instructions, task, _LOOK_UP, workload.look_up_order, heard)

        return await converse(workload.LEADER_INSTRUCTIONS, question, _DELEGATE, delegate, heard)

    async def stream(question: str, session_id: str) -> str:
        heard: list[str] = []
        await ask(question, session_id, heard)
        return "".join(heard)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:
        tune_collector()
        yield Desk(ask, stream)


async def _whole(response: aiohttp.ClientResponse) -> dict[str, Any]:
    return (await response.json())["choices"][0]["message"]


async def _streamed(response: aiohttp.ClientResponse, heard: list[str]) -> dict[str, Any]:
    start, calls = len(heard), []
    async for line in response.content:
        if not line.startswith(b"data: {"):
            continue
        for choice in json.loads(line[6:])["choices"]:
            if text := choice["delta"].get("content"):
                heard.append(text)
            for piece in choice["delta"].get("tool_calls", ()):
                if "id" in piece:
                    calls.append(piece)
                else:
                    calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
    return {"role": "assistant", "content": "".join(heard[start:]), "tool_calls": calls}


if __name__ == "__main__":
    serve(desk, ["aiohttp", "uvloop"])
