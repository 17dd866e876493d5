"""An instant Chat Completions server that plays the desk. It prints its URL and ends when its input does."""

import asyncio
import json
import re
import sys
from collections import Counter
from typing import Any

import uvloop
import workload
from aiohttp import web

DELEGATE = "delegate_task_to_member"

calls: Counter[int] = Counter()


async def complete(request: web.Request) -> web.Response:
    body = await request.json()
    asked = next(message for message in reversed(body["messages"]) if message["role"] == "user")
    session = int(_find(r"order (\d+)", asked))
    calls[session] += 1
    message = _reply(body, session)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    return web.json_response(
        {
            "id": f"chatcmpl-{session}-{calls[session]}",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
        }
    )


async def count(_: web.Request) -> web.Response:
    """The calls of each session since this was last asked."""
    counted = list(calls.items())
    calls.clear()
    return web.json_response(counted)


def _reply(body: dict[str, Any], session: int) -> dict[str, Any]:
    first, last = body["messages"][0], body["messages"][-1]
    leads = any(tool["function"]["name"] == DELEGATE for tool in body["tools"])
    if last["role"] == "tool":
        speaker = "desk" if leads else _find(r"You are the (\w+) specialist", first)
        return {"role": "assistant", "content": f"{speaker} says: {last['content']}"}
    if leads:
        return _call(DELEGATE, session, member_id=workload.member_for(session), task=f"Find order {session}.")
    return _call(workload.look_up_order.__name__, session, order=session)


def _call(name: str, session: int, **arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{session}_{calls[session]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _find(pattern: str, message: dict[str, Any]) -> str:
    if found := re.search(pattern, message["content"]):
        return found[1]
    raise web.HTTPBadRequest(text=f"the desk workload has no such message: {message}")


async def main() -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.post("/v1/count", count)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    uvloop.run(main())
