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
from elenco.actors.protocol.tenants import bare

#: How often to ask about a request that was passed to another runtime.
POLL = 0.2


@dataclass(slots=True)
class Following:
    """A run's records as they arrive, until it is paused or over."""

    run: str
    incarnation: str
    cursor: int
    live: bool
    news: asyncio.Queue[wire.JournalUpdate | ElencoError] = field(default_factory=asyncio.Queue)
    settled: bool = False
    state: dict[str, bytes] | None = None  # the session's, when the run settled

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
        self._link = Link(transport, self, withdraws=True)
        self._numbers = itertools.count()
        self._following: dict[int, Following] = {}
        self._requests: dict[asyncio.Future[wire.Response], wire.Request] = {}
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
        self._requests[future] = request
        future.add_done_callback(self._requests.pop)
        return future

    async def request(self, request: wire.Request) -> wire.Response:
        while isinstance(response := await self.send(request), wire.Retry):
            await asyncio.sleep(POLL)
        return accepted(response)

    @contextmanager
    def follow(self, run: str, incarnation: str, *, live: bool) -> Iterator[Following]:
        if self._closed:
            raise copy(self._closed)
        number = next(self._numbers)
        following = self._following[number] = Following(run, incarnation, 0, live)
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
        assert isinstance(notice, wire.JournalUpdate)
        following = self._following.get(notice.follower)
        if following and not following.settled and notice.cursor <= following.cursor:
            notice.records = notice.records[following.cursor - notice.cursor :]
            following.cursor += len(notice.records)
            following.settled, following.state = notice.settled, notice.state
            following.news.put_nowait(notice)

    def unreachable(self, error: ElencoError) -> None:
        """Fail every request that waits. The link then drops it, so it is not carried out later."""
        sent = self._link.in_flight()
        for future, request in self._requests.items():
            if not future.done():
                future.set_exception(_explained(error, request, future in sent))
        for following in self._following.values():
            if not following.settled:
                following.settled = True
                run = bare(following.run)
                following.news.put_nowait(_about(error, f"Run {run!r} is in the store, and goes on.", run))

    def _subscribe(self, number: int, following: Following) -> None:
        self._link.send(
            wire.Follow(
                self._link.connection,
                number,
                following.run,
                following.incarnation,
                following.cursor,
                following.live,
            )
        )


def _explained(error: ElencoError, request: wire.Request, sent: bool) -> ElencoError:
    if isinstance(request, wire.Query | wire.Drain):
        return copy(error)
    if not sent:
        return _about(error, "Nothing was stored.")
    if not isinstance(request, wire.Start):
        return _about(error, "The request may have been carried out, and is safe to repeat.")
    run = bare(request.run_request.run)
    return _about(error, f"Run {run!r} may have started. To start it at most once, give run_id={run!r}.", run)


def _about(error: ElencoError, outcome: str, run_id: str | None = None) -> ElencoError:
    explained = type(error)(f"{error.message} {outcome}", place=error.place)
    explained.run_id = run_id
    return explained


def accepted(response: wire.Response) -> wire.Response:
    if isinstance(response, wire.Refused):
        raise response.failure.error()
    return response
