"""Sends a run's records to the clients that wait for them."""

from collections.abc import Mapping
from dataclasses import dataclass

from elenco.actors.protocol import wire
from elenco.actors.protocol.runs import UNSETTLED
from elenco.actors.state.connections import Connection
from elenco.actors.state.run_state import RunState
from elenco.actors.stores.store import Store


@dataclass(slots=True)
class _Subscriber:
    connection: Connection
    incarnation: str
    cursor: int
    live: bool


class Subscriptions:
    def __init__(self, store: Store, running: Mapping[str, RunState]) -> None:
        self._store = store
        self._running = running
        self._runs: dict[str, dict[tuple[str, int], _Subscriber]] = {}
        self._changed: dict[str, RunState | None] = {}

    def add(self, follow: wire.Follow, connection: Connection) -> None:
        subscriptions = self._runs.setdefault(follow.run, {})
        subscriptions.setdefault(
            (connection.id, follow.follower),
            _Subscriber(connection, follow.incarnation, follow.cursor, follow.live),
        )
        self._changed.setdefault(follow.run, self._running.get(follow.run))

    def remove(self, run: str, key: tuple[str, int]) -> None:
        if (subscriptions := self._runs.get(run)) and subscriptions.pop(key, None) and not subscriptions:
            del self._runs[run]

    def forget(self, connection: Connection) -> None:
        for run, key in [(run, key) for run, keys in self._runs.items() for key in keys]:
            if key[0] == connection.id:
                self.remove(run, key)

    def changed(self, run_state: RunState) -> None:
        self._changed[run_state.run_request.run] = run_state

    def poll(self) -> None:
        """Runs that another runtime may be moving can only be watched through the store."""
        for run in self._runs.keys() - self._running.keys():
            self._changed.setdefault(run, None)

    def publish(self) -> None:
        for run, run_state in self._changed.items():
            if subscriptions := self._runs.get(run):
                self._publish(run, run_state, subscriptions)
        self._changed.clear()

    def _publish(
        self, run: str, run_state: RunState | None, subscriptions: dict[tuple[str, int], _Subscriber]
    ) -> None:
        run_request, count, settled = (
            (run_state.run_request, len(run_state.records), run_state.status not in UNSETTLED)
            if run_state
            else self._store.progress(run)
        )
        state = self._store.small_state(run_request.session) if run_request and settled else None
        for key, follower in list(subscriptions.items()):
            deleted, cursor = (
                run_request is None or run_request.incarnation != follower.incarnation,
                follower.cursor,
            )
            if deleted:
                follower.connection.send(wire.JournalUpdate(key[1], cursor, [], True))
            elif settled or (follower.live and cursor < count):
                records = run_state.records[cursor:] if run_state else self._store.journal(run, cursor)
                follower.connection.send(wire.JournalUpdate(key[1], cursor, records, settled, state))
                follower.cursor += len(records)
            if settled or deleted:
                self.remove(run, key)
