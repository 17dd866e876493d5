"""JSON and server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import ExitStack, aclosing
from typing import Any

from msgspec.json import encode
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elenco.cluster.serving.gateway.errors import Refusal
from elenco.cluster.serving.gateway.gateway import Gateway

#: A stream says something this often, or a proxy would take it for dead.
HEARTBEAT = 15.0
EVENT_STREAM: dict[str, Any] = {"content": {"text/event-stream": {}}}


def json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        encode(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json"
    )


def frame(data: object, type: str | None = None, id: int | None = None) -> bytes:
    """JSON holds no line break, so no text can end its event."""
    head = ("" if id is None else f"id: {id}\n") + (f"event: {type}\n" if type else "")
    return b"%sdata: %s\n\n" % (head.encode(), encode(data))


class EventStream(Response):
    """Until the first frames it can still answer with an error, or with 204 if there are none.

    A slow reader holds up only this task. What waits for it here is at most its run's journal.
    """

    def __init__(
        self,
        gateway: Gateway,
        place: ExitStack,
        frames: AsyncGenerator[bytes, None],
        refuse: Callable[[Exception], Refusal],
        last_words: Callable[[Refusal], bytes],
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
        self._place = place
        self._frames = frames
        self._refuse = refuse
        self._last_words = last_words
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        last = b""
        with self._place:
            try:
                await self._gateway.attend(receive, self._pour(send))
            except ClientDisconnect:
                return None
            except Exception as error:  # of any kind, since clients repeat a request that is cut off
                if not self._begun:
                    return await self._refuse(error).response()(scope, receive, send)
                last = self._last_words(self._refuse(error))
        if not self._begun:
            # So that a browser stops reconnecting.
            return await Response(status_code=204)(scope, receive, send)
        return await send({"type": "http.response.body", "body": last})

    async def _pour(self, send: Send) -> None:
        async def write(data: bytes) -> None:
            if not self._begun:
                self._begun = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT)
                await write(b":\n\n")

        beating = asyncio.create_task(beat())
        try:
            async with aclosing(self._frames):
                async for data in self._frames:
                    await write(data)
        finally:
            beating.cancel()
