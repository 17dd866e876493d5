"""A handle on one run."""

from collections.abc import AsyncIterator
from typing import Any

from elenco.actors.client.client import Client, Following
from elenco.actors.client.events import Event, EventReader
from elenco.actors.client.result import Result
from elenco.actors.errors import RequestError
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import Decision, require_id


class Run:
    """The run itself lives in the store, so any number of handles, in any process, can follow or steer it."""

    def __init__(self, client: Client, id: str, session_id: str) -> None:
        self._client = client
        self.id = id
        self.session_id = session_id

    async def result(self) -> Result:
        """Wait until the run ends or pauses."""
        with self._client.follow(self.id, live=False) as following:
            return await self.result_from(following)

    async def result_from(self, following: Following) -> Result:
        if not (records := [record async for news in following for record in news]):
            raise RequestError(f"run {self.id!r} has been deleted.")
        return Result(self.id, self.session_id, records)

    async def events(self, *, after: int = -1) -> AsyncIterator[Event]:
        """The run's events from its start, or past the one whose id is `after`, until it ends or pauses."""
        reader = EventReader()
        with self._client.follow(self.id, live=True) as following:
            async for records in following:
                for record in records:
                    if (event := reader.read(record)) and event.id > after:
                        yield event

    async def answer(self, pause_id: str, *, approve: bool = True, note: str = "", value: Any = None) -> None:
        """Answer a pause, once. Repeating the same answer does nothing, and a different one raises."""
        if not isinstance(approve, bool):  # the string "no" must not approve a payment
            raise RequestError(f"approve={approve!r} must be True or False. Pass any other reply as value=.")
        decision = values.encode(Decision(approve, str(note), value), "the answer")
        await self._client.request(wire.Answer(self.id, require_id("a pause's id", pause_id), decision))

    async def cancel(self) -> None:
        """End the run and everything at work for it. A run that has ended stays as it is."""
        await self._client.request(wire.Cancel(self.id))

    def __repr__(self) -> str:
        return f"Run({self.id!r}, session_id={self.session_id!r})"
