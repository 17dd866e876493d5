"""The state actor's memory, which is all derived from the store, and the requests that change it."""

import asyncio
import time
from collections.abc import Collection, Sequence

from elenco.actors.errors import Overloaded, RequestError, SessionBusy
from elenco.actors.observer import Observer
from elenco.actors.protocol import wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.link import log
from elenco.actors.protocol.records import ROOT
from elenco.actors.state import queries
from elenco.actors.state.calls import Calls
from elenco.actors.state.connections import Connection
from elenco.actors.state.control import Control
from elenco.actors.state.rate_limits import Quotas
from elenco.actors.state.retention import Retention
from elenco.actors.state.run_state import Call
from elenco.actors.state.runs import Runs
from elenco.actors.state.settings import Settings
from elenco.actors.stores.store import LEASE, Store

#: How long after a restart hosts have to claim the calls that they are still working on.
GRACE = 2.0
#: A longer gap between ticks means that this process stood still, at a breakpoint or a slow disk.
STALL = 0.3


class Scheduler:
    def __init__(self, store: Store, settings: Settings, observer: Observer, *, after_outage: bool) -> None:
        self.silent_hosts: list[str] = []
        self.runs = Runs(store, settings)
        self.connections = self.runs.dispatcher.connections
        self._store = store
        self._settings = settings
        self._observer = observer
        self._calls = Calls(self.runs, store, self._revive, settings.pause_timeout)
        self._retention = Retention(store, settings.retention)
        self._control = Control(self.runs, store, settings)
        self._clock = asyncio.get_running_loop().time
        self._ticked = self._clock()
        self._has_ticked = False
        # While the store was away no owner could renew its lease, so each gets a whole one from now.
        self._leases_count_from = self._ticked + LEASE * after_outage
        self.quotas = Quotas(self._clock, self._ticked + GRACE * after_outage)
        self._unclaimed: dict[Call, None] = {}
        for run in store.owned_runs():
            run_state = self.runs.running[run] = self.runs.load(run)[0]
            self._unclaimed[run_state.calls[ROOT]] = None
        self._grace_ends = self._clock() + GRACE if self._unclaimed else 0

    def handle(self, request: wire.Request) -> wire.Response:
        try:
            return self._handle(request)
        except (RequestError, Overloaded, SessionBusy) as error:
            return wire.Refused(Failure.of(error))

    def _handle(self, request: wire.Request) -> wire.Response:
        match request:
            case wire.FromCall():
                return self._calls.handle(request)
            case wire.Start():
                return self._control.start(request)
            case wire.Answer() | wire.Cancel():
                return self._control.steer(request)
            case wire.Drain():
                self.runs.draining = True
                return wire.Retry() if self.runs.running else None
            case wire.Follow() if request.connection in self.connections:
                self.runs.subscriptions.add(request, self.connections[request.connection])
            case wire.Unfollow():
                self.runs.subscriptions.remove(request.run, (request.connection, request.follower))
            case wire.Acquire() if request.connection in self.connections:
                self.quotas.acquire(self.connections[request.connection], request.claim)
            case wire.Release() if request.connection in self.connections:
                self.quotas.release(self.connections[request.connection], request)
            case wire.Credit():
                self.runs.dispatcher.add_credit(request)
            case wire.Leave() if request.connection in self.connections:
                self.runs.dispatcher.close_mailboxes(self.connections[request.connection])
            case wire.Hello():
                return wire.Welcome(
                    (self.connections.get(request.connection) or self._connect(request)).first
                )
            case _ if isinstance(request, wire.Query):
                return queries.answer(self._store, request)
            case _ if isinstance(request, wire.AdminRequest):
                return self._retention.handle(request)
        return None

    def tick(self) -> None:
        """Do what is driven by time, or by other runtimes on the same store."""
        now = self._clock()
        stalled, self._ticked = max(0.0, now - self._ticked - STALL), now
        for connection in self.connections.values():
            connection.seen = min(now, connection.seen + stalled)  # that silence was our own
        silent = [each for each in self.connections.values() if now - each.seen > self._settings.host_timeout]
        self._disconnect(silent)
        for name in dict.fromkeys(each.name for each in silent):
            if name not in ("", *(other.name for other in self.connections.values())):
                self.silent_hosts.append(name)
        if now > self._grace_ends:
            while self._unclaimed:
                self._revive(self._unclaimed.popitem()[0])
        for run_state in [
            run_state for run_state in self.runs.running.values() if run_state.run_request.limits.seconds
        ]:
            if run_state.seconds_at_work(time.time()) >= (
                seconds := run_state.run_request.limits.seconds or 0
            ):
                self.runs.reach_limit(run_state, f"Limits(seconds={seconds})", run_state.run_request.root)
        self._adopt_runs(evict=now >= self._leases_count_from)
        self.runs.dispatcher.admit_suspects()
        self._observer.stranded(self.runs.dispatcher.stranded())
        self._control.collect_post()
        self._control.expire_pauses()
        self._retention.tick()
        self.runs.subscriptions.poll()

    def lose(self, hosts: Collection[str], *, crashed: bool = True) -> None:
        self._disconnect([each for each in self.connections.values() if each.name in hosts], crashed)

    def _adopt_runs(self, *, evict: bool) -> None:
        dead = self._store.dead_owners() if evict else []
        for owner in dead:
            self._store.resign(owner)
        free = [] if self.runs.draining else self._store.ownerless_runs(self._settings.root)
        for run_state in self.runs.readable(free):
            self.runs.activate(run_state)
        if dead and free and self._has_ticked:  # the runtime tells of those that it finds as it opens
            log.warning(
                "resuming the runs of a runtime that has died: %d of %r", len(free), self._settings.root
            )
        self._has_ticked = True

    def _connect(self, hello: wire.Hello) -> Connection:
        dispatcher = self.runs.dispatcher
        if hello.restarted:
            if self._settings.shard.number == 0:  # every shard hears of it
                self._observer.host_restarted(hello.name)
            self.lose([hello.name])
        connection = dispatcher.connect(hello)
        for claim, held in hello.claims:
            self.quotas.acquire(connection, claim, held)
        for run, incarnation, position, attempt in hello.working:
            run_state = self.runs.at_work(run, incarnation)
            if run_state and (call := run_state.current(position, attempt)):
                dispatcher.release(call)
                dispatcher.assign(call, connection)
            else:
                connection.send(wire.Drop(run, incarnation, position, attempt))
        return connection

    def _disconnect(self, connections: Sequence[Connection], crashed: bool = True) -> None:
        """All go before any call is handed out, or it could be handed to one of them."""
        calls = []
        for connection in connections:
            self.runs.subscriptions.forget(connection)
            self.quotas.forget(connection)
            calls += self.runs.dispatcher.disconnect(connection)
        parents = {call.parent for call in calls}
        for call in calls:
            if call.outcome or (call.parent and not call.ask):  # in which case its parent will ask again
                continue
            if crashed:
                self.runs.recover(call, beside_a_child=call in parents)
            else:
                self.runs.resume(call, "handover")

    def _revive(self, call: Call) -> None:
        """See that some host has an open call."""
        if self.runs.running.get(call.run_state.run_request.run) is not call.run_state:
            return
        if call.outcome or self.runs.dispatcher.has(call) or call.run_state.still_waits(call):
            return
        if call.suspension:
            self.runs.resume(call, "answer")
        elif self._clock() > self._grace_ends:
            self.runs.resume(call, "recovery")
        else:
            self._unclaimed[call] = None
