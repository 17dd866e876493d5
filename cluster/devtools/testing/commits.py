"""A runtime that commits one request at a time, and keeps what a crash after each commit would leave."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

import msgspec

from elenco.actors.api.actor import Actor
from elenco.actors.api.directory import Directory
from elenco.actors.api.responder import Responder
from elenco.actors.host.host import Host
from elenco.actors.observer import Observer
from elenco.actors.protocol.link import Transport
from elenco.actors.protocol.wire import SPAWNED
from elenco.actors.state.service import StateActor
from elenco.actors.stores.memory import MemoryDatabase, MemoryStore
from elenco.cluster.runtime.engines.engine import DeploymentSpec, Engine
from elenco.cluster.runtime.engines.inline import InlineEngine, InProcessCodec
from elenco.cluster.runtime.runtime import Runtime

_decode_batch = msgspec.msgpack.Decoder(tuple[int, list[msgspec.Raw]]).decode
_decode_responses = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class SnapshottingRuntime(Runtime):
    """`snapshots` has a copy of the store for each length that the journal has had."""

    def __init__(self, root: Actor, **options: Any) -> None:
        store = MemoryStore()
        super().__init__(root, store=store, engine="inline", **options)
        self._database = MemoryDatabase(store)
        self.snapshots: dict[int, MemoryStore] = {}

    def _make_engine(self) -> Engine:
        return _UngroupedEngine(self._directory, self._spec, self._database, self._take_snapshot)

    def _take_snapshot(self) -> None:
        [(length,)] = self._database.execute("SELECT count(*) FROM journal")
        if length and length not in self.snapshots:
            self._database.copy_into(snapshot := MemoryStore())
            # With no owner, the next runtime need not wait for a lease to run out.
            copy = MemoryDatabase(snapshot)
            copy.execute("DELETE FROM owners")
            copy.execute("UPDATE runs SET owner = NULL")
            self.snapshots[length] = snapshot


class _UngroupedEngine(InlineEngine):
    """The inline engine without group commit, which would hide most of the points where a crash can fall."""

    def __init__(
        self,
        directory: Directory,
        spec: DeploymentSpec,
        database: MemoryDatabase,
        on_commit: Callable[[], None],
    ) -> None:
        super().__init__(directory, spec)
        self._responder = Responder(directory, InProcessCodec(), spec.interceptors)
        [self._settings] = spec.shards.values()
        self._database = database
        self._on_commit = on_commit
        self._opened = AsyncExitStack()

    async def _start(self) -> Sequence[Transport]:
        self._opened.push_async_callback(super().stop)
        state = StateActor(self._settings, self._database, Observer(), beside_user_code=True)
        self._opened.callback(state.close)
        transports = [_OneRequestPerCommit(state, self._on_commit)]
        mailboxes = [*self._responder.directory.actors, SPAWNED]
        self._host = Host("inline", self._responder, mailboxes, transports=transports, observer=Observer())
        await self._host.open()
        self._opened.push_async_callback(self._host.close)
        return transports

    async def stop(self) -> None:
        await self._opened.aclose()


class _OneRequestPerCommit:
    def __init__(self, state: Transport, on_commit: Callable[[], None]) -> None:
        self._state = state
        self._on_commit = on_commit
        self._lock = asyncio.Lock()

    async def push(self, batch: bytes) -> bytes:
        version, requests = _decode_batch(batch)
        responses = []
        for request in requests:
            async with self._lock:
                answer = await self._state.push(msgspec.msgpack.encode((version, [request])))
                responses += _decode_responses(answer)
                self._on_commit()
        return msgspec.msgpack.encode(responses)

    async def pull(self, connection: str, cursor: int) -> bytes | None:
        return await self._state.pull(connection, cursor)
