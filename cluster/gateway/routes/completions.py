"""The topology as a model of its name, for any OpenAI client."""

import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from elenco.actors.client.result import Result
from elenco.actors.client.run import Run
from elenco.actors.errors import NotFound
from elenco.actors.models.chat import as_text
from elenco.cluster.gateway.chat import ChatMessage, Dictation, conversation
from elenco.cluster.gateway.gateway import gateway_of, runtime_of
from elenco.cluster.gateway.refusals import NO_RETRY, Refusal, documented, naming, starting
from elenco.cluster.gateway.responses import EVENT_STREAM, EventStream, frame, json
from elenco.cluster.gateway.routes.common import Id, PathId
from elenco.cluster.views import plain

router = APIRouter(prefix="/v1", tags=["OpenAI"])
_STARTED = int(time.time())


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: the topology has its own."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: Id | Literal[""] | None = None
    n: Literal[1] | None = None


@router.get("/models")
async def list_models(request: Request) -> Response:
    return json({"object": "list", "data": [_model(request)]})


@router.get("/models/{model}", responses=documented(404))
async def show_model(request: Request, model: PathId) -> Response:
    return json(_model(request, model))


@router.post("/chat/completions", responses={200: EVENT_STREAM} | documented(404, 409, 413, 415, 429, 502))
async def complete_chat(
    request: Request,
    body: ChatRequest,
    x_session_id: Annotated[
        str | None, Header(description="Continue this session. Only the last message is then read.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Header(description="The run's id, so that a retry finds it.")
    ] = None,
) -> Response:
    """One run. The completion's `id` is the run's."""
    gateway, runtime = gateway_of(request), runtime_of(request)
    gateway.require_open()
    _model(request, body.model)
    message, history = conversation(body.messages)
    with starting(idempotency_key) as run_id, ExitStack() as place:
        options: dict[str, Any] = {
            "session_id": x_session_id and unquote(x_session_id),
            "run_id": run_id,
            "user_id": body.user or None,
            "history": None if x_session_id else history,
            "on_busy": "reject",  # behind a paused run, the caller would wait with no word of why
            "traceparent": request.headers.get("traceparent"),
        }
        place.enter_context(gateway.listener())
        if body.stream:
            run = await runtime.start(message, stream=True, **options)
            chunks = _chunks(run, body, Dictation(set(runtime.directory.root.voices(body.model))))
            headers = naming(run_id) | NO_RETRY
            return EventStream(gateway, place.pop_all(), chunks, lambda end: frame(end.body), headers)
        result = await gateway.attend(request.receive, runtime.run(message, **options))
    said = {"role": "assistant", "content": _answer(result), "refusal": None}
    choice = {"index": 0, "message": said, "finish_reason": "stop", "logprobs": None}
    head = {
        "id": result.run_id,
        "object": "chat.completion",
        "created": int(result.created),
        "model": body.model,
    }
    return json(head | {"choices": [choice], "usage": _usage(result)}, 200, naming(run_id))


async def _chunks(run: Run, body: ChatRequest, dictation: Dictation) -> AsyncGenerator[bytes, None]:
    head = {"id": run.id, "object": "chat.completion.chunk", "created": int(time.time()), "model": body.model}

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return frame(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk({"role": "assistant", "content": ""})
    async with aclosing(run._progress(-1)) as progress:
        async for events, result in progress:
            text = plain("".join(map(dictation.hear, events)))
            if text := text + (dictation.conclude(_answer(result)) if result else ""):
                yield chunk({"content": text})
    assert result
    counted = body.stream_options and body.stream_options.include_usage
    usage = frame(head | {"choices": [], "usage": _usage(result)}) if counted else b""
    yield chunk({}, "stop") + usage + b"data: [DONE]\n\n"


def _model(request: Request, asked: str | None = None) -> dict[str, object]:
    name = gateway_of(request).runtime.directory.root.name
    if asked not in (None, name):
        raise NotFound(f"there is no model {asked!r:.80} here. Ask for {name!r}.")
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "elenco"}


def _answer(result: Result) -> str:
    """A pause or a failure is an error, and one that the SDK must not answer with a second run."""
    if result.status == "completed":
        return str(plain(as_text(result.output)))
    headers = naming(result.run_id) | NO_RETRY
    if result.error:
        fact = f"run {result.run_id!r} ended as {result.status}: {result.error}"
        raise Refusal(502, type(result.error).__name__, fact, headers)
    waits = ", ".join(f"{pause.name!r} ({pause.kind}, pause_id {pause.id})" for pause in result.pauses)
    route = f"{headers['location']}/answers"
    raise Refusal(
        409, "Paused", f"run {result.run_id!r} waits for a person: {waits}. Answer at {route}.", headers
    )


def _usage(result: Result) -> dict[str, object]:
    usage = result.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
