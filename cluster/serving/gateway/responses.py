"""JSON and server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import ExitStack, aclosing
from typing import Any

from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from msgspec.json import encode
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elenco.cluster.serving.gateway.errors import Refusal
from elenco.cluster.serving.gateway.gateway import Gateway

#: A stream sends a comment this often, so that a proxy does not close it as idle.
HEARTBEAT_SECONDS = 15.0
EVENT_STREAM: dict[str, Any] = {"content": {"text/event-stream": {}}}


def json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON response that is not to be cached."""
    return Response(
        encode(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json"
    )


def frame(data: object, type: str | None = None, id: int | None = None) -> bytes:
    """One server-sent event, with `data` as JSON on a single line."""
    return format_sse_event(data_str=encode(data).decode(), event=type, id=None if id is None else str(id))


class EventStream(Response):
    """A response of server-sent events that sends its status only with the first of them.

    Until then it can still answer with an HTTP error, or with 204 if there are no events. The responses
    of FastAPI and sse-starlette cannot, because they send the status first. After that, an error is sent
    as a last event, which `error_frame` writes. `listener` is released when the response ends.

    A slow reader holds up only this task, and at most its run's journal is buffered for it.
    """

    def __init__(
        self,
        gateway: Gateway,
        listener: ExitStack,
        frames: AsyncGenerator[bytes, None],
        refuse: Callable[[Exception], Refusal],
        error_frame: Callable[[Refusal], bytes],
        headers: Mapping[str, str],
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(
            {
                "content-type": "text/event-stream; charset=utf-8",
                "cache-control": "no-store",
                "x-accel-buffering": "no",
            }
            | dict(headers)
        )
        self._gateway = gateway
        self._listener = listener
        self._frames = frames
        self._refuse = refuse
        self._error_frame = error_frame
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        last = b""
        with self._listener:
            try:
                await self._gateway.while_connected(receive, self._send_frames(send))
            except ClientDisconnect:
                return None
            except Exception as error:  # clients retry a cut-off request, so always send an error
                if not self._begun:
                    return await self._refuse(error).response()(scope, receive, send)
                last = self._error_frame(self._refuse(error))
        if not self._begun:
            # Status 204 tells a browser to stop reconnecting.
            return await Response(status_code=204)(scope, receive, send)
        return await send({"type": "http.response.body", "body": last})

    async def _send_frames(self, send: Send) -> None:
        async def write(data: bytes) -> None:
            if not self._begun:
                self._begun = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await write(KEEPALIVE_COMMENT)

        beating = asyncio.create_task(beat())
        try:
            async with aclosing(self._frames):
                async for data in self._frames:
                    await write(data)
        finally:
            beating.cancel()
