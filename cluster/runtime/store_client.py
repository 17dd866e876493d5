"""Opens a store without its topology, to read, answer, cancel and prune. No run is executed here."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from elenco.actors.client.connection import Client
from elenco.actors.client.queries import Queries
from elenco.actors.observer import Observer
from elenco.actors.protocol.link import Transport
from elenco.actors.state.reader import Reader
from elenco.actors.state.service import StateActor
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls


@asynccontextmanager
async def reading(store: str) -> AsyncIterator[Queries]:
    """For listing and showing. It takes no lock, evicts no owner and migrates nothing."""
    database = await asyncio.to_thread(urls.connect, urls.resolve(store), read_only=True)
    with closing(database):
        async with _queries(Reader(database)) as queries:
            yield queries


@asynccontextmanager
async def writing(store: str) -> AsyncIterator[Queries]:
    """For answering, cancelling and pruning. An answered run goes on in a runtime that has its topology."""
    settings = Settings(
        root="", store=urls.resolve(store), max_runs=1, max_restarts=0, history_turns=0, host_timeout=60
    )
    database = await asyncio.to_thread(urls.connect, settings.store)
    with closing(StateActor(settings, database, Observer())) as state:
        async with _queries(state) as queries:
            yield queries


@asynccontextmanager
async def _queries(transport: Transport) -> AsyncIterator[Queries]:
    client = Client(transport)
    try:
        await client.open()
        yield Queries(lambda: [client])
    finally:
        await client.close()
