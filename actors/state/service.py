"""The state actor: it applies the requests that have arrived in one transaction, then lets them be known."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from elenco.actors.errors import ClusterError, StoreError
from elenco.actors.observer import Observer
from elenco.actors.protocol import link, wire
from elenco.actors.state.scheduler import Scheduler
from elenco.actors.state.settings import Settings
from elenco.actors.stores.store import Database, Store

TICK = 0.2
#: A pull with nothing to carry returns after this long at most. The next one shows that the peer lives.
HEARTBEAT = 5.0
NOTICES_PER_PULL = 2000

_ONE_VERSION = "Install one version of Elenco on every node."
_batch = msgspec.msgpack.Decoder(tuple[int, list[wire.Request]])


class StateActor:
    """A transaction has no `await` in it, so no peer can see what is not yet committed."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        observer: Observer,
        replace_host: Callable[[str], None] = lambda name: None,
        *,
        beside_user_code: bool = False,
    ) -> None:
        self._replace_host = replace_host
        self._settings = settings
        self._observer = observer
        self._store = Store(database, settings.owner, settings.shard)
        self._loop = asyncio.get_running_loop()
        self._pending: list[tuple[list[wire.Request], asyncio.Future[bytes]]] = []
        self._scheduler: Scheduler | None = None
        self._closed = False
        self._last_bug = ""
        with self._store.transaction():
            self._interrupted = self._store.registered()
            self._store.register(replace=True)
            if beside_user_code:  # which can keep it from renewing its lease
                database.hold_presence(settings.owner)
        self._timer = self._loop.call_later(0, self._tick)

    async def push(self, batch: bytes) -> bytes:
        self._observer.link_called()
        try:
            version, requests = _batch.decode(batch)
        except msgspec.ValidationError as error:
            raise ClusterError(f"the state actor cannot read a message ({error}). {_ONE_VERSION}") from None
        if version != wire.VERSION:
            raise ClusterError(f"a peer speaks protocol {version}. {_ONE_VERSION}")
        if not self._pending:
            self._loop.call_soon(self._apply_pending)
        self._pending.append((requests, answer := self._loop.create_future()))
        responses: bytes = await answer
        return responses

    async def pull(self, connection: str, cursor: int) -> bytes | None:
        self._observer.link_called()
        peer = self._scheduler.connections.get(connection) if self._scheduler else None
        if peer is None or not peer.knows(cursor):
            return None
        peer.seen = self._loop.time()
        if not peer.after(cursor):
            peer.changed.clear()
            timer = self._loop.call_later(min(HEARTBEAT, self._settings.host_timeout / 4), peer.changed.set)
            await peer.changed.wait()
            timer.cancel()
        if self._scheduler is None or self._scheduler.connections.get(connection) is not peer:
            return None
        return link.encode(peer.after(cursor)[:NOTICES_PER_PULL])

    def lose(self, hosts: Collection[str], *, crashed: bool = True) -> None:
        """These hosts will not be back, so their calls need not wait for `host_timeout`."""
        self._commit(lambda scheduler: scheduler.lose(hosts, crashed=crashed))

    def close(self) -> None:
        """Give up our runs, so that the next runtime on this store takes them at once."""
        self._timer.cancel()
        self._forget()
        self._closed = True
        with suppress(StoreError), self._store.transaction():
            self._store.check_epoch()
            self._store.resign(self._store.owner)
        self._store.close()

    def _apply_pending(self) -> None:
        pending, self._pending = self._pending, []
        responses: list[list[wire.Response]] = []

        def apply(scheduler: Scheduler) -> None:
            responses.extend([scheduler.handle(request) for request in requests] for requests, _ in pending)

        error = self._commit(apply)
        for number, (_, answer) in enumerate(pending):
            if answer.done():
                continue
            if error:
                answer.set_exception(error)
            else:
                answer.set_result(link.encode(responses[number]))

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK, self._tick)
        self._commit(Scheduler.tick)

    def _commit(self, work: Callable[[Scheduler], None]) -> StoreError | None:
        if self._closed:
            return StoreError("the state actor has closed.")
        began = time.perf_counter()
        try:
            with self._store.transaction():
                if self._scheduler is None:
                    self._store.register(replace=False)
                self._store.check_epoch()
                scheduler = self._scheduler = self._scheduler or Scheduler(
                    self._store, self._settings, self._observer, after_outage=self._interrupted
                )
                work(scheduler)
                scheduler.quotas.grant()
                scheduler.runs.subscriptions.publish()
                if scheduler.runs.running:
                    self._store.renew()
        except Exception as error:
            # Memory is now ahead of the store. Start again from the store, as after a crash.
            if not isinstance(error, StoreError) and repr(error) != self._last_bug:
                link.log.exception("the state actor failed, and starts again from the store")
                self._last_bug = repr(error)
            self._forget()
            self._interrupted = True
            return (
                error if isinstance(error, StoreError) else StoreError(f"the state actor failed: {error!r}")
            )
        if self._store.appended:
            self._observer.committed(self._store.appended, time.perf_counter() - began)
        while scheduler.runs.settled:
            self._observer.run_settled(scheduler.runs.settled.pop())
        while scheduler.silent_hosts:
            self._replace_host(scheduler.silent_hosts.pop())
        return None

    def _forget(self) -> None:
        for connection in self._scheduler.connections.values() if self._scheduler else ():
            connection.changed.set()
        self._scheduler = None
