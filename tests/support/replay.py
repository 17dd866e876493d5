"""Crash a run after every write, and see that each recovery ends as the run did."""

import sqlite3
from contextlib import closing, contextmanager
from unittest import mock

import elenco as e
from elenco.actors.protocol import link, records
from elenco.actors.stores.sqlite import SQLite


def shape(node):
    below = [shape(child) for child in node.children]
    return node.kind, node.name, node.status, node.output, str(node.error), below


async def replayed_at_every_step(root, message, folder):
    """Returns the first run's result, and how many recoveries agreed with it."""
    with _snapshots() as snapshots:
        async with e.Runtime(root, store=f"sqlite:///{folder}/whole.db", engine="inline") as rt:
            whole = await rt.run(message, run_id="job", session_id="s")
            state = await rt.state("s")

    for number, snapshot in snapshots.items():
        with closing(sqlite3.connect(folder / f"{number}.db")) as file:
            snapshot.executescript("DELETE FROM owners; UPDATE runs SET owner = NULL")  # skips the lease
            snapshot.backup(file)
            snapshot.close()
        async with e.Runtime(root, store=f"sqlite:///{folder}/{number}.db", engine="inline") as rt:
            again = await (await rt.attach("job")).result()
            assert await rt.state("s") == state, f"after record {number}"
        assert (again.status, shape(again.tree)) == (whole.status, shape(whole.tree)), (
            f"after record {number}"
        )
        once = (
            records.CallStarted,
            records.CallEnded,
            records.StepEnded,
            records.StateChanged,
            records.EventEmitted,
        )
        done = [(type(record), record.position) for record in again._records if isinstance(record, once)]
        assert len(done) == len(set(done)), f"work was repeated after record {number}"
    return whole, len(snapshots)


@contextmanager
def _snapshots():
    snapshots, transaction = {}, SQLite.transaction

    @contextmanager
    def copying(database, *shard):
        with transaction(database, *shard):
            yield
        [(count,)] = database.execute("SELECT count(*) FROM journal")
        if count and count not in snapshots:
            snapshots[count] = sqlite3.connect(":memory:")
            database._connection.backup(snapshots[count])

    with mock.patch.object(link, "BATCH_MESSAGES", 1), mock.patch.object(SQLite, "transaction", copying):
        yield snapshots
