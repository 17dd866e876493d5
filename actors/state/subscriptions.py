"""Sends a run's records to the clients that wait for them.

A run that this shard moves is sent from memory, with each commit. Any other is watched in the store.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from elenco.actors.errors import NotFound, RequestError, StoreError
from elenco.actors.protocol import wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import Record, RunStatus
from elenco.actors.protocol.runs import UNSETTLED
from elenco.actors.state.connection import Connection
from elenco.actors.state.run_state import RunState
from elenco.actors.stores.reader import Progress, StoreReader

#: The most watched runs that are looked up in one statement, and so at one tick. They take turns.
POLLED_RUNS = 500


@dataclass(slots=True, eq=False)
class _Subscriber:
    connection: Connection
    follow: wire.Follow  # its cursor moves on with what has been sent


class Subscriptions:
    def __init__(self, reader: StoreReader, running: Mapping[str, RunState]) -> None:
        self._reader = reader
        self._running = running
        self._runs: dict[str, dict[tuple[Connection, int], _Subscriber]] = {}
        self._added: dict[str, None] = {}  # the runs that got a subscriber in this transaction
        self._watched: OrderedDict[str, None] = OrderedDict()  # those that are not running here
        self._due: dict[str, None] = {}  # those of them that are to be looked up next
        self._poll_is_due = asyncio.Event()

    def add(self, connection: Connection, follow: wire.Follow) -> None:
        subscribers = self._runs.setdefault(follow.run, {})
        subscribers.setdefault((connection, follow.follower), _Subscriber(connection, follow))
        self._added[follow.run] = None

    def remove(self, connection: Connection, run: str, follower: int) -> None:
        if (
            (subscribers := self._runs.get(run))
            and subscribers.pop((connection, follower), None)
            and not subscribers
        ):
            del self._runs[run]
            self._watched.pop(run, None)

    def forget(self, connection: Connection) -> None:
        for run, (_, follower) in [
            (run, key) for run, keys in self._runs.items() for key in keys if key[0] is connection
        ]:
            self.remove(connection, run, follower)

    # Runs in memory

    def settled_sessions(self, changed: Mapping[str, RunState]) -> list[str]:
        """The sessions whose state is to go with a result."""
        settled = (
            each for run, each in changed.items() if each.status not in UNSETTLED and run in self._runs
        )
        return list(dict.fromkeys(each.run_request.session for each in settled))

    def publish(self, changed: Mapping[str, RunState], states: Mapping[str, dict[str, bytes] | None]) -> None:
        """Call this after each commit."""
        for run in (*changed, *self._added):
            if run not in self._runs:
                continue
            if run_state := changed.get(run) or self._running.get(run):
                self._publish(run_state, states.get(run_state.run_request.session))
            else:
                self._due[run] = None
                self._poll_is_due.set()
            if run in self._running:
                self._watched.pop(run, None)
            elif run in self._runs:
                self._watched[run] = None
        self._added.clear()

    def _publish(self, run_state: RunState, state: dict[str, bytes] | None) -> None:
        settled = run_state.status not in UNSETTLED
        for subscriber in list(self._runs[run_state.id].values()):
            follow = subscriber.follow
            if follow.incarnation != run_state.run_request.incarnation:
                subscriber.connection.send(self._update(subscriber, [], True, None))
            elif settled or (follow.live and follow.cursor < len(run_state.records)):
                subscriber.connection.send(
                    self._update(subscriber, run_state.records[follow.cursor :], settled, state)
                )

    def _update(
        self, subscriber: _Subscriber, records: list[Record], settled: bool, state: dict[str, bytes] | None
    ) -> wire.JournalUpdate:
        """The notice that moves a subscriber on. A run that settles with no records has been deleted."""
        follow = subscriber.follow
        update = wire.JournalUpdate(
            follow.follower, follow.cursor, records, settled, state if settled else None
        )
        follow.cursor += len(records)
        if settled:
            self.remove(subscriber.connection, follow.run, follow.follower)
        return update

    # Runs in the store

    def tick(self) -> None:
        """Give the next of the watched runs their turn."""
        for run in list(islice(self._watched, POLLED_RUNS)):
            self._watched.move_to_end(run)
            self._due[run] = None
            self._poll_is_due.set()

    async def watch(self) -> None:
        """Runs for as long as the state actor's memory lasts, beside its transactions."""
        while await self._poll_is_due.wait():
            for run in (runs := list(islice(self._due, POLLED_RUNS))):
                del self._due[run]
            if not self._due:
                self._poll_is_due.clear()
            await self._poll([run for run in runs if run in self._watched])

    async def _poll(self, runs: list[str]) -> None:
        # A subscriber of the transaction in hand may be waiting for a run that is not committed yet.
        waiting = [
            (each, each.follow.cursor)
            for each in self._subscribers_of(runs)
            if each.follow.run not in self._added
        ]
        if not waiting:
            return
        try:
            found = await self._reader.progress(runs)
        except StoreError as error:
            for subscriber, _ in waiting:
                subscriber.connection.close(error)
            return
        news = (
            self._catch_up(subscriber, cursor, progress)
            for subscriber, cursor in waiting
            if _has_news(subscriber.follow, progress := found.get(subscriber.follow.run))
        )
        await asyncio.gather(*news)

    async def _catch_up(self, subscriber: _Subscriber, cursor: int, progress: Progress | None) -> None:
        follow, journal, failure = subscriber.follow, None, None
        try:
            if progress:
                journal = await self._reader.journal(follow.run, follow.incarnation, progress.session, cursor)
        except NotFound:
            pass
        except RequestError as error:
            failure = Failure.of(error)
        except StoreError as error:
            return subscriber.connection.close(error)
        is_subscribed = (
            self._runs.get(follow.run, {}).get((subscriber.connection, follow.follower)) is subscriber
        )
        if not is_subscribed or follow.cursor != cursor:  # it has been told more from memory meanwhile
            return None
        if journal is None or progress is None:
            update = self._update(subscriber, [], True, None)
            update.failure = failure
            return subscriber.connection.send_now(update)
        statuses = [record.status for record in journal.records if isinstance(record, RunStatus)]
        settled = statuses[-1] not in UNSETTLED if statuses else progress.settled
        return subscriber.connection.send_now(
            self._update(subscriber, journal.records, settled, journal.state)
        )

    def _subscribers_of(self, runs: Iterable[str]) -> list[_Subscriber]:
        return [subscriber for run in runs for subscriber in self._runs[run].values()]


def _has_news(follow: wire.Follow, progress: Progress | None) -> bool:
    if progress is None or progress.incarnation != follow.incarnation:
        return True
    return progress.settled or (follow.live and follow.cursor < progress.records)
