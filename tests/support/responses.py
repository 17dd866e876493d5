"""Replies of the Responses API. They, and the requests that get them, must fit the SDK's own types."""

from collections.abc import Iterator

from aiohttp import web
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import TypeAdapter

from support.server import events

_request, _event = TypeAdapter(ResponseCreateParams), TypeAdapter(ResponseStreamEvent)
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 0},
    "output_tokens": 30,
    "output_tokens_details": {"reasoning_tokens": 20},
    "total_tokens": 130,
}


def reasoning(secret):
    return {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": secret}


def text(words, phase="final_answer", kind="output_text"):
    part = {"type": kind, **({"refusal": words} if kind == "refusal" else {"text": words, "annotations": []})}
    fields = {"id": "msg_1", "role": "assistant", "status": "completed", "phase": phase}
    return {"type": "message", "content": [part], **fields}


def call(name, arguments, id="call_1"):
    return {"type": "function_call", "id": "fc_1", "call_id": id, "name": name, "arguments": arguments}


def respond(*output, status="completed", **fields):
    """An answer for `ModelServer`, streamed if the request asks for that."""
    required = {"id": "r", "created_at": 1, "model": "m", "object": "response", "parallel_tool_calls": True}
    whole = {**required, "tool_choice": "auto", "tools": [], "output": list(output), "status": status}
    Response.model_validate(whole := {**whole, "usage": USAGE, **fields})

    def answer(body):
        # Validation drops what the types do not know, so what comes out must be all that went in.
        assert _forced(_request.validate_python(body)) == body
        if not body["stream"]:
            return web.json_response(whole)
        stream = [{**event, "sequence_number": n} for n, event in enumerate(_events(whole))]
        for event in stream:
            _event.validate_python(event)
        return events(*stream)

    return answer


def _events(whole):
    yield {"type": "response.created", "response": {**whole, "output": [], "status": "in_progress"}}
    for index, item in enumerate(whole["output"]):
        partial = {**item, "encrypted_content": "PART"} if item["type"] == "reasoning" else item
        yield {"type": "response.output_item.added", "output_index": index, "item": partial}
        for letter in item["content"][0].get("text", "") if item["type"] == "message" else "":
            place = {"output_index": index, "content_index": 0, "item_id": item["id"], "logprobs": []}
            yield {"type": "response.output_text.delta", "delta": letter, **place}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _forced(value):
    """Pydantic validates an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _forced(each) for key, each in value.items()}
    return [_forced(each) for each in value] if isinstance(value, list | Iterator) else value
