"""The caller's connection to the state actor."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

from elenco.actors.errors import ElencoError, RequestError
from elenco.actors.protocol import wire
from elenco.actors.protocol.link import Link, Transport
from elenco.actors.protocol.records import Record

#: How often to ask about a request that was passed to another runtime.
POLL = 0.2


@dataclass(slots=True)
class Following:
    """A run's records as they arrive, until it is paused or over."""

    run: str
    cursor: int
    live: bool
    news: asyncio.Queue[wire.News | ElencoError] = field(default_factory=asyncio.Queue)
    settled: bool = False

    @property
    def exhausted(self) -> bool:
        return self.settled and self.news.empty()

    async def __aiter__(self) -> AsyncIterator[list[Record]]:
        while not self.exhausted:
            news = await self.news.get()
            if isinstance(news, ElencoError):
                raise news
            yield news.records


class Client:
    def __init__(self, transport: Transport) -> None:
        self._link = Link(transport, self)
        self._numbers = itertools.count()
        self._following: dict[int, Following] = {}
        self._requests: set[asyncio.Future[wire.Response]] = set()
        self._closed: ElencoError | None = None

    async def open(self) -> None:
        self._link.open()
        await self.request(wire.ReadState("", ""))

    async def close(self) -> None:
        self._closed = RequestError(
            "the runtime has closed. Open one on the same store and attach to the run."
        )
        await self._link.close()
        self.unreachable(self._closed)

    def send(self, request: wire.Request) -> "asyncio.Future[wire.Response]":
        if self._closed:
            raise copy(self._closed)
        future = self._link.request(request)
        self._requests.add(future)
        future.add_done_callback(self._requests.discard)
        return future

    async def request(self, request: wire.Request) -> wire.Response:
        while isinstance(response := await self.send(request), wire.Again):
            await asyncio.sleep(POLL)
        return accepted(response)

    @contextmanager
    def follow(self, run: str, *, live: bool) -> Iterator[Following]:
        if self._closed:
            raise copy(self._closed)
        number = next(self._numbers)
        following = self._following[number] = Following(run, 0, live)
        self._subscribe(number, following)
        try:
            yield following
        finally:
            del self._following[number]
            if not following.settled:
                self._link.send(wire.Unfollow(self._link.connection, number, run), urgent=False)

    def greeting(self, connection: str) -> wire.Hello:
        return wire.Hello(connection)

    def connected(self) -> None:
        for number, following in self._following.items():
            if not following.settled:
                self._subscribe(number, following)

    def notice(self, notice: wire.Notice) -> None:
        assert isinstance(notice, wire.News)
        following = self._following.get(notice.follower)
        if following and not following.settled and notice.cursor <= following.cursor:
            notice.records = notice.records[following.cursor - notice.cursor :]
            following.cursor += len(notice.records)
            following.settled = notice.settled
            following.news.put_nowait(notice)

    def unreachable(self, error: ElencoError) -> None:
        for future in self._requests:
            if not future.done():
                future.set_exception(copy(error))  # one shared error would gather every traceback
        for following in self._following.values():
            if not following.settled:
                following.settled = True
                following.news.put_nowait(copy(error))

    def _subscribe(self, number: int, following: Following) -> None:
        self._link.send(
            wire.Follow(self._link.connection, number, following.run, following.cursor, following.live)
        )


def accepted(response: wire.Response) -> wire.Response:
    if isinstance(response, wire.Refused):
        raise response.fault.error()
    return response
