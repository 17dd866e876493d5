"""The state actor's end of each link, and the choice of a host for each call."""

import asyncio
import random
import uuid
from collections import defaultdict
from collections.abc import Callable

from elenco.actors.protocol import wire
from elenco.actors.state.quarantine import Quarantine
from elenco.actors.state.run_state import Call

#: Among more hosts than this, a call goes to the least busy of a few, so its cost does not grow with them.
CHOICES = 8


class Connection:
    def __init__(self, hello: wire.Hello) -> None:
        self.id = hello.connection
        self.name = hello.name
        self.allowed = dict(hello.credit)  # by mailbox: how many deliveries there may be in all
        self.delivered = dict.fromkeys(hello.credit, 0)
        self.calls: dict[Call, None] = {}
        self.last_ticket = 0
        self.seen = asyncio.get_running_loop().time()
        self.changed = asyncio.Event()
        self._outbox: list[wire.Notice] = []
        # Counting starts at random, as in TCP, because a late Hello can open a lost connection anew.
        self.first = self._confirmed = uuid.uuid4().int % 2**62

    def send(self, notice: wire.Notice) -> None:
        self._outbox.append(notice)
        self.changed.set()

    def knows(self, cursor: int) -> bool:
        return self.first <= cursor <= self._confirmed + len(self._outbox)

    def after(self, cursor: int) -> list[wire.Notice]:
        """The notices past `cursor`. The peer has those before it, so they are forgotten."""
        if cursor > self._confirmed:
            del self._outbox[: cursor - self._confirmed]
            self._confirmed = cursor
        return self._outbox


class Dispatcher:
    """Gives each call to the least busy host with room for it. When none has, the call waits here."""

    def __init__(self, delivery: Callable[[Call], wire.Deliver], max_restarts: int) -> None:
        self.connections: dict[str, Connection] = {}
        self._delivery = delivery
        self._quarantine = Quarantine(max_restarts)
        self._hosts: defaultdict[str, list[Connection]] = defaultdict(list)
        self._backlog: defaultdict[str, dict[Call, None]] = defaultdict(dict)
        self._holders: dict[Call, Connection] = {}

    def connect(self, hello: wire.Hello) -> Connection:
        connection = self.connections[hello.connection] = Connection(hello)
        for mailbox in hello.credit:
            self._hosts[mailbox].append(connection)
            self._advance(mailbox)
        return connection

    def disconnect(self, connection: Connection) -> list[Call]:
        """Forget a peer, and return the calls that it held."""
        del self.connections[connection.id]
        connection.changed.set()
        self.close_mailboxes(connection)
        for call in connection.calls:
            del self._holders[call]
        return list(connection.calls)

    def close_mailboxes(self, connection: Connection) -> None:
        while connection.allowed:
            self._hosts[connection.allowed.popitem()[0]].remove(connection)

    def add_credit(self, credit: wire.Credit) -> None:
        if (connection := self.connections.get(credit.connection)) and credit.mailbox in connection.allowed:
            connection.allowed[credit.mailbox] = max(connection.allowed[credit.mailbox], credit.total)
            self._advance(credit.mailbox)

    def has(self, call: Call) -> bool:
        return call in self._holders or call in self._backlog[_mailbox(call)] or self._quarantine.holds(call)

    def stranded(self) -> int:
        return sum(
            len(calls) for mailbox, calls in self._backlog.items() if calls and not self._hosts[mailbox]
        )

    def dispatch(self, call: Call) -> None:
        if not self._quarantine.takes(call):
            self._queue(call)

    def admit_suspects(self) -> None:
        for call in self._quarantine.admit():
            self._queue(call)

    def _queue(self, call: Call) -> None:
        self._backlog[_mailbox(call)][call] = None
        self._advance(_mailbox(call))

    def assign(self, call: Call, connection: Connection) -> None:
        self._holders[call] = connection
        connection.calls[call] = None

    def release(self, call: Call) -> None:
        self._quarantine.forget(call)
        self._backlog[_mailbox(call)].pop(call, None)
        if holder := self._holders.pop(call, None):
            del holder.calls[call]

    def withdraw(self, call: Call) -> None:
        run_request = call.run_state.run_request
        self.tell(call, wire.Drop(run_request.run, run_request.incarnation, call.position, call.attempt))
        self.release(call)

    def tell(self, call: Call, notice: wire.Notice) -> None:
        if holder := self._holders.get(call):
            holder.send(notice)

    def _advance(self, mailbox: str) -> None:
        backlog, hosts = self._backlog[mailbox], self._hosts[mailbox]
        while backlog and (free := _with_room(_some_of(hosts), mailbox) or _with_room(hosts, mailbox)):
            host = min(free, key=lambda h: (len(h.calls), h.delivered[mailbox]))
            call = next(iter(backlog))
            del backlog[call]
            host.delivered[mailbox] += 1
            self.assign(call, host)
            host.send(self._delivery(call))


def _some_of(hosts: list[Connection]) -> list[Connection]:
    return hosts if len(hosts) <= CHOICES else random.sample(hosts, CHOICES)


def _with_room(hosts: list[Connection], mailbox: str) -> list[Connection]:
    return [host for host in hosts if host.delivered[mailbox] < host.allowed[mailbox]]


def _mailbox(call: Call) -> str:
    return wire.SPAWNED if call.ask and call.ask.definition else call.path
