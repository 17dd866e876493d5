"""Ways into a store, and ways to make one fail."""

import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import elenco as e
from elenco.actors.protocol import link
from elenco.actors.protocol.shards import WHOLE
from elenco.actors.stores import urls
from elenco.actors.stores.leases import Lease
from elenco.actors.stores.store import Store
from support import postgres


def sql(store, statement):
    """The rows of one statement, on either kind of store."""
    if urls.is_server(store):
        return postgres.sql(store, statement)
    with closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as database, database:
        return database.execute(statement).fetchall()


async def execute(database, statement, *parameters, commit=True):
    [rows] = await database.exchange([(statement, parameters)], commit=commit)
    return rows


async def registered(database, owner="owner", shard=WHOLE):
    """A `Store` as a state actor has it."""
    await (lease := Lease(owner, shard)).register(database)
    return Store(database, lease, shard)


@contextmanager
def outage(monkeypatch, *, after_the_commit=False):
    """The store is lost from the first commit that adds a run. Yields whether it has `begun`."""
    add_run, commit, seen = Store.add_run, Store.commit, SimpleNamespace(begun=False)

    def noting(store, *arguments):
        seen.begun = True
        return add_run(store, *arguments)

    async def failing(store, *arguments):
        if not seen.begun:
            return await commit(store, *arguments)
        if after_the_commit:
            await commit(store, *arguments)
        raise e.StoreError("the store is away.")

    with monkeypatch.context() as patch:
        patch.setattr(link, "UNREACHABLE_AFTER_SECONDS", 0.1)
        patch.setattr(Store, "add_run", noting)
        patch.setattr(Store, "commit", failing)
        yield seen
