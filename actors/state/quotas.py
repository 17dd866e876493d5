"""Granting permits: so many at once and so many a minute, to each session in turn."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from elenco.actors.protocol import wire
from elenco.actors.state.connections import Connection

#: Grants may run this many seconds ahead of an even pace.
BURST = 1.0
#: A minute's quota is spread over this long, so that no minute holds more, even with a burst and a delay.
PERIOD = 62.0


@dataclass(slots=True, eq=False)
class _Ticket:
    connection: Connection
    claim: wire.Claim


class _Pace:
    """Until when a rate is used up. A grant may overdraw it, so that a large one has its turn."""

    def __init__(self, per_minute: int | None) -> None:
        self._interval = PERIOD / per_minute if per_minute else 0
        self._used_until = 0.0

    def allows(self, now: float) -> bool:
        return self._used_until < now + BURST

    def use(self, amount: int, now: float) -> None:
        self._used_until = max(self._used_until, now) + amount * self._interval


class _Gate:
    """One quota."""

    def __init__(self, quota: wire.Quota) -> None:
        self._at_once = quota.at_once
        self._permits, self._units = _Pace(quota.per_minute), _Pace(quota.units_per_minute)
        self._rests_until = 0.0
        self._waiting: OrderedDict[str, dict[_Ticket, None]] = OrderedDict()
        self._held: set[_Ticket] = set()

    def add(self, ticket: _Ticket, held: bool) -> None:
        if held:
            self._held.add(ticket)
        else:
            self._waiting.setdefault(ticket.claim.session, {})[ticket] = None

    def remove(self, ticket: _Ticket, units: int, rest: float, now: float) -> None:
        if ticket in self._held:
            self._held.remove(ticket)
            self._units.use(units - ticket.claim.units, now)
            self._rests_until = max(self._rests_until, now + rest)
        else:
            self._dequeue(ticket)

    def grant(self, now: float) -> None:
        while self._waiting and self._has_room(now):
            session, tickets = next(iter(self._waiting.items()))
            self._waiting.move_to_end(session)
            self._dequeue(ticket := next(iter(tickets)))
            self._held.add(ticket)
            self._permits.use(1, now)
            self._units.use(ticket.claim.units, now)
            ticket.connection.send(wire.Granted(ticket.claim.ticket))

    def _has_room(self, now: float) -> bool:
        full = self._at_once is not None and len(self._held) >= self._at_once
        return not full and now >= self._rests_until and self._permits.allows(now) and self._units.allows(now)

    def _dequeue(self, ticket: _Ticket) -> None:
        del self._waiting[ticket.claim.session][ticket]
        if not self._waiting[ticket.claim.session]:
            del self._waiting[ticket.claim.session]


class Quotas:
    """Nothing is granted before `opens`: after a restart, hosts must first declare what they hold."""

    def __init__(self, clock: Callable[[], float], opens: float) -> None:
        self._clock = clock
        self._opens = opens
        self._gates: dict[wire.Quota, _Gate] = {}
        self._tickets: defaultdict[Connection, dict[int, _Ticket]] = defaultdict(dict)

    def acquire(self, connection: Connection, claim: wire.Claim, held: bool = False) -> None:
        if claim.ticket > connection.last_ticket:  # otherwise it is a repeat
            connection.last_ticket = claim.ticket
            if claim.quota not in self._gates:
                self._gates[claim.quota] = _Gate(claim.quota)
            ticket = self._tickets[connection][claim.ticket] = _Ticket(connection, claim)
            self._gates[claim.quota].add(ticket, held)

    def release(self, connection: Connection, release: wire.Release) -> None:
        if ticket := self._tickets[connection].pop(release.ticket, None):
            self._gates[ticket.claim.quota].remove(ticket, release.units, release.rest, self._clock())

    def forget(self, connection: Connection) -> None:
        for ticket in self._tickets.pop(connection, {}).values():
            self._gates[ticket.claim.quota].remove(ticket, ticket.claim.units, 0, self._clock())

    def grant(self) -> None:
        if (now := self._clock()) >= self._opens:
            for gate in self._gates.values():
                gate.grant(now)
