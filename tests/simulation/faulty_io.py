"""A network and a database that fail."""

import asyncio
import sqlite3
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from elenco.actors.errors import ClusterError, StoreError
from elenco.actors.protocol.runs import RunRequest
from elenco.actors.stores.record_codec import decode_record
from elenco.actors.stores.sqlite import SQLite

HOST_TIMEOUT_SECONDS = 2.0

_run_request = msgspec.msgpack.Decoder(RunRequest).decode


class FaultyTransport:
    """One process's way to the state actor. `crash` kills that process, and is None for the caller."""

    def __init__(self, name, state, faults, crash=None):
        self._name = name
        self._state = state
        self._faults = faults
        self._crash = crash
        self._loop = asyncio.get_running_loop()
        self._cut_until = 0.0
        self._cut_holds = False  # whether messages wait for the cut to heal, as on TCP, or are lost

    async def push(self, batch):
        if self._crash is None and self._strikes("stale duplicate of a person's request"):
            self._state.call_later(self._faults.random.uniform(0, 3 * HOST_TIMEOUT_SECONDS), "push", batch)
        await self._may_crash("host crash before a write")
        response = await self._call("push", batch)
        await self._may_crash("host crash after a write")
        return response

    async def pull(self, connection, cursor):
        return await self._call("pull", connection, cursor)

    async def _call(self, *call):
        if self._strikes("stale duplicate"):
            self._state.call_later(self._faults.seconds(3 * HOST_TIMEOUT_SECONDS), *call)
        await self._travel("request dropped")
        response = await self._state.call(*call)
        await self._travel("response dropped")
        return response

    async def _travel(self, loss):
        if self._crash and self._loop.time() >= self._cut_until and self._strikes("host cut off"):
            self._cut_until = self._loop.time() + HOST_TIMEOUT_SECONDS + self._faults.random.uniform(0.3, 3)
            self._cut_holds = self._faults.random.random() < 0.5
        await asyncio.sleep(self._faults.seconds(1.0 if self._strikes("message delayed") else 0.01))
        if self._loop.time() < self._cut_until:
            if not self._cut_holds:
                raise ClusterError("cut off")
            await asyncio.sleep(self._cut_until - self._loop.time())
        if self._strikes(loss):
            raise ClusterError(loss)

    async def _may_crash(self, fault):
        if self._crash and self._strikes(fault):
            await self._crash()

    def _strikes(self, fault):
        return self._faults.strikes(fault, self._name)


class FaultyDatabase(SQLite):
    """SQLite in memory, which outlives the state actors. It tells the witness what has been committed."""

    def __init__(self, faults, witness):
        self.crashes = {}  # by shard
        self._faults = faults
        self._witness = witness
        self._reports = []  # for the witness, if the transaction commits
        super().__init__(Path("unused"))

    def _connect(self):
        return sqlite3.connect(":memory:", isolation_level=None)

    def execute(self, statement, *parameters):
        rows = super().execute(statement, *parameters)
        if statement.startswith("DELETE FROM runs"):
            self._reports += (partial(self._witness.removed, _run_request(data)) for data, *_ in rows)
        return rows

    def execute_many(self, statement, rows):
        super().execute_many(statement, rows := list(rows))
        if statement.startswith("INSERT INTO journal"):
            for run, _, data in rows:
                [(stored,)] = self.execute('SELECT "order" FROM runs WHERE id = $1', run)
                self._reports.append(
                    partial(self._witness.committed, _run_request(stored), decode_record(data))
                )

    @contextmanager
    def transaction(self, shard=None):
        self._reports = []
        with super().transaction():
            yield
            self._may_fail(shard, "commit failed", "state crash before a commit")
        for report in self._reports:
            report()
        self._may_fail(shard, "commit reported as failed", "state crash after a commit")

    def _may_fail(self, shard, failure, crash):
        if self._reports and self._faults.strikes(crash, "state"):
            self.crashes[shard]()
            raise StoreError(crash)  # only to leave the transaction: no one hears from a dead process
        if self._reports and self._faults.strikes(failure, "state"):
            raise StoreError(failure)
