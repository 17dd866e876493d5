"""Sends a run's records to the clients that wait for them."""

from collections.abc import Mapping
from dataclasses import dataclass

from elenco.actors.protocol import wire
from elenco.actors.protocol.records import UNSETTLED
from elenco.actors.state.connections import Connection
from elenco.actors.state.ledger import Ledger
from elenco.actors.stores.store import Store


@dataclass(slots=True)
class _Follower:
    connection: Connection
    incarnation: str
    cursor: int
    live: bool


class Followers:
    def __init__(self, store: Store, running: Mapping[str, Ledger]) -> None:
        self._store = store
        self._running = running
        self._runs: dict[str, dict[tuple[str, int], _Follower]] = {}
        self._changed: dict[str, Ledger | None] = {}

    def add(self, follow: wire.Follow, connection: Connection) -> None:
        followers = self._runs.setdefault(follow.run, {})
        followers.setdefault(
            (connection.id, follow.follower),
            _Follower(connection, follow.incarnation, follow.cursor, follow.live),
        )
        self._changed.setdefault(follow.run, self._running.get(follow.run))

    def remove(self, run: str, key: tuple[str, int]) -> None:
        if (followers := self._runs.get(run)) and followers.pop(key, None) and not followers:
            del self._runs[run]

    def forget(self, connection: Connection) -> None:
        for run, key in [(run, key) for run, keys in self._runs.items() for key in keys]:
            if key[0] == connection.id:
                self.remove(run, key)

    def changed(self, ledger: Ledger) -> None:
        self._changed[ledger.order.run] = ledger

    def poll(self) -> None:
        """Runs that another runtime may be moving can only be watched through the store."""
        for run in self._runs.keys() - self._running.keys():
            self._changed.setdefault(run, None)

    def publish(self) -> None:
        for run, ledger in self._changed.items():
            if followers := self._runs.get(run):
                self._publish(run, ledger, followers)
        self._changed.clear()

    def _publish(self, run: str, ledger: Ledger | None, followers: dict[tuple[str, int], _Follower]) -> None:
        order, count, settled = (
            (ledger.order, len(ledger.records), ledger.status not in UNSETTLED)
            if ledger
            else self._store.progress(run)
        )
        state = self._store.small_state(order.session) if order and settled else None
        for key, follower in list(followers.items()):
            deleted, cursor = order is None or order.incarnation != follower.incarnation, follower.cursor
            if deleted:
                follower.connection.send(wire.News(key[1], cursor, [], True))
            elif settled or (follower.live and cursor < count):
                records = ledger.records[cursor:] if ledger else self._store.journal(run, cursor)
                follower.connection.send(wire.News(key[1], cursor, records, settled, state))
                follower.cursor += len(records)
            if settled or deleted:
                self.remove(run, key)
