"""Takes the state actor's place for a client that only reads."""

import asyncio

import msgspec

from elenco.actors.errors import RequestError
from elenco.actors.protocol import link, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.state import queries
from elenco.actors.stores.store import Database, Store

_batch = msgspec.msgpack.Decoder(tuple[int, list[wire.Request]])


class Reader:
    def __init__(self, database: Database) -> None:
        self._store = Store(database, owner="")

    async def push(self, batch: bytes) -> bytes:
        with self._store.transaction():
            responses: bytes = link.encode([self._answer(request) for request in _batch.decode(batch)[1]])
        return responses

    async def pull(self, connection: str, cursor: int) -> bytes | None:
        await asyncio.Event().wait()  # a reader has no notices
        return None

    def _answer(self, request: wire.Request) -> wire.Response:
        if isinstance(request, wire.Hello):
            return wire.Welcome(0)
        try:
            if not isinstance(request, wire.Query):
                raise RequestError("this store was opened only for reading.")
            return queries.answer(self._store, request)
        except RequestError as error:
            return wire.Refused(Failure.of(error))
