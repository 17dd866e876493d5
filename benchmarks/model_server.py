"""A Chat Completions server that plays the desk. It prints its URL and ends when its input does.

Its argument, if any, is the seconds between the chunks of a stream.
"""

import asyncio
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import uvloop
import workload
from aiohttp import web

Json = dict[str, Any]

DELEGATE = "delegate_task_to_member"
LOOK_UP = workload.look_up_order.__name__
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
CHUNK_GAP = web.AppKey("chunk_gap", float)

calls: Counter[int] = Counter()
holding = asyncio.Event()
held: list[asyncio.Event] = []
reply_seconds = 0.0


async def complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    asked = next(message for message in reversed(body["messages"]) if message["role"] == "user")
    session = int(_find(r"order (\d+)", asked))
    calls[session] += 1
    tools = {tool["function"]["name"] for tool in body["tools"]}
    message = _member(body, session) if LOOK_UP in tools else _leader(body, session, tools)
    if LOOK_UP in tools and holding.is_set():
        held.append(released := asyncio.Event())
        await released.wait()
    if reply_seconds:
        await asyncio.sleep(reply_seconds)
    head = {"id": f"chatcmpl-{session}-{calls[session]}", "created": 0, "model": body["model"]}
    if not body.get("stream"):
        return _whole(head, message)

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for chunk in _chunks(message):
        await response.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
        if gap := request.app[CHUNK_GAP]:
            await asyncio.sleep(gap)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def complete_readme(request: web.Request) -> web.Response:
    """The same four calls, for the example in the project's README."""
    body = await request.json()
    if (last := body["messages"][-1])["role"] == "tool":
        message = {"role": "assistant", "content": last["content"]}
    elif any(tool["function"]["name"] == DELEGATE for tool in body["tools"]):
        message = _call(DELEGATE, 0, {"member_id": "orders", "task": last["content"]})
    else:
        message = _call("lookup", 0, {"order_id": _find(r"(ord-\d+)", last)})
    return _whole({"id": "chatcmpl-readme", "created": 0, "model": body["model"]}, message)


async def count(_: web.Request) -> web.Response:
    """The calls of each session since this was last asked."""
    counted = list(calls.items())
    calls.clear()
    return web.json_response(counted)


async def delay(request: web.Request) -> web.Response:
    """Take this many `seconds` over each call from now on."""
    global reply_seconds
    reply_seconds = float(request.query["seconds"])
    return web.json_response(reply_seconds)


async def hold(_: web.Request) -> web.Response:
    """Keep members' calls waiting from now on, and say how many wait."""
    holding.set()
    return web.json_response(len(held))


async def release(_: web.Request) -> web.Response:
    holding.clear()
    while held:
        held.pop().set()
    return web.json_response(0)


def _leader(body: Json, session: int, tools: set[str]) -> Json:
    if (last := body["messages"][-1])["role"] != "user":
        return {"role": "assistant", "content": f"desk says: {last['content']}"}
    member, task = workload.member_for(session), f"Find order {session}."
    shapes: dict[str, Json] = {
        DELEGATE: {"member_id": member, "task": task},
        f"{DELEGATE}s": {"task": task},  # a broadcast
        f"ask_{member}": {"input": task},  # agents as tools
        f"transfer_to_{member}": {},  # a hand-off, where the member reads the conversation
    }
    for name, arguments in shapes.items():
        if name in tools:
            return _call(name, session, arguments)
    raise web.HTTPBadRequest(text=f"the leader has none of the tools {list(shapes)}, only {sorted(tools)}")


def _member(body: Json, session: int) -> Json:
    first, last = body["messages"][0], body["messages"][-1]
    if last["role"] != "tool" or body["messages"][-2]["tool_calls"][0]["function"]["name"] != LOOK_UP:
        return _call(LOOK_UP, session, {"order": session})
    name, advice = (
        _find(r"You are the (\w+) specialist", first),
        workload.ADVICE if body.get("stream") else "",
    )
    return {"role": "assistant", "content": f"{name} says: {last['content']}{advice}"}


def _call(name: str, session: int, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{session}_{calls[session]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _whole(head: Json, message: Json) -> web.Response:
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(message)}
    return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": USAGE})


def _finish_reason(message: Json) -> str:
    return "tool_calls" if "tool_calls" in message else "stop"


def _chunks(message: Json) -> Iterator[Json]:
    """As OpenAI sends them: an opening, the pieces, the reason for the end, and the usage."""
    if "tool_calls" in message:
        [call] = message["tool_calls"]
        opening = call | {"index": 0, "function": call["function"] | {"arguments": ""}}
        pieces = (
            {"index": 0, "function": {"arguments": word}} for word in _words(call["function"]["arguments"])
        )
        deltas = [message | {"tool_calls": [opening]}, *({"tool_calls": [piece]} for piece in pieces)]
    else:
        deltas = [message | {"content": ""}, *({"content": word} for word in _words(message["content"]))]
    kind, finish = {"object": "chat.completion.chunk"}, _finish_reason(message)
    for delta in [*deltas, {}]:
        yield kind | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
    yield kind | {"choices": [], "usage": USAGE}


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


def _find(pattern: str, message: Json) -> str:
    if found := re.search(pattern, message["content"]):
        return found[1]
    raise web.HTTPBadRequest(text=f"the desk workload has no such message: {message}")


async def main(chunk_gap: float = 0) -> None:
    app = web.Application(client_max_size=2**26)
    app[CHUNK_GAP] = chunk_gap
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/v1/readme/chat/completions", complete_readme)
    app.add_routes(web.post(f"/v1/{control.__name__}", control) for control in (count, delay, hold, release))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    uvloop.run(main(*map(float, sys.argv[1:])))
