"""The choice of a host for each call, and the calls that wait for one."""

import random
from collections import OrderedDict, defaultdict

from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import TextStreamed
from elenco.actors.state.call import Call, CallState
from elenco.actors.state.connection import Connection
from elenco.actors.state.quarantine import Quarantine
from elenco.actors.state.settings import Settings
from elenco.actors.stores.rows import first_turn_of

#: Among more hosts than this, a call goes to the least busy of a few, so its cost does not grow with them.
CHOICES = 4


class Dispatcher:
    """Gives each call to the least busy host with room for it. When none has, the call waits here."""

    def __init__(self, settings: Settings) -> None:
        self._history_turns = settings.history_turns
        self._quarantine = Quarantine(settings.max_restarts)
        self._hosts: defaultdict[str, list[Connection]] = defaultdict(list)
        self._backlogs: dict[str, OrderedDict[Call, None]] = {}  # none is empty

    def open_mailboxes(self, connection: Connection, credit: dict[str, int]) -> None:
        connection.allowed, connection.delivered = dict(credit), dict.fromkeys(credit, 0)
        for mailbox in credit:
            self._hosts[mailbox].append(connection)
            self._advance(mailbox)

    def close_mailboxes(self, connection: Connection) -> None:
        while connection.allowed:
            self._hosts[connection.allowed.popitem()[0]].remove(connection)

    def add_credit(self, connection: Connection, credit: wire.Credit) -> None:
        if credit.mailbox in connection.allowed:
            connection.allowed[credit.mailbox] = max(connection.allowed[credit.mailbox], credit.total)
            self._advance(credit.mailbox)

    def stranded(self) -> int:
        return sum(len(calls) for mailbox, calls in self._backlogs.items() if not self._hosts[mailbox])

    def dispatch(self, call: Call) -> None:
        if self._quarantine.takes(call):
            call.become(CallState.QUARANTINED)
        else:
            self._queue(call)

    def admit_suspects(self) -> None:
        for call in self._quarantine.admit():
            self._queue(call)

    def assign(self, call: Call, connection: Connection) -> None:
        call.become(CallState.ASSIGNED)
        call.host = connection
        connection.calls[call] = None

    def release(self, call: Call) -> None:
        """Take an open call back from wherever it is, which leaves it unassigned."""
        self._quarantine.forget(call)
        if call.state is CallState.QUEUED:
            self._dequeue(call, call.mailbox)
        elif call.host:
            del call.host.calls[call]
            call.host = None
        if call.is_open and call.state is not CallState.UNASSIGNED:
            call.become(CallState.UNASSIGNED)

    def withdraw(self, call: Call) -> None:
        """Release a call, and tell any host that has it to stop."""
        if call.host:
            run_request = call.run_state.run_request
            call.host.send(wire.Drop(run_request.run, run_request.incarnation, call.position, call.attempt))
        self.release(call)

    def _queue(self, call: Call) -> None:
        call.become(CallState.QUEUED)
        self._backlogs.setdefault(call.mailbox, OrderedDict())[call] = None
        self._advance(call.mailbox)

    def _dequeue(self, call: Call, mailbox: str) -> None:
        del self._backlogs[mailbox][call]
        if not self._backlogs[mailbox]:
            del self._backlogs[mailbox]

    def _advance(self, mailbox: str) -> None:
        hosts = self._hosts[mailbox]
        while mailbox in self._backlogs:
            if not (free := _with_room(_some_of(hosts), mailbox) or _with_room(hosts, mailbox)):
                return
            host = min(free, key=lambda h: (len(h.calls), h.delivered[mailbox]))
            self._dequeue(call := next(iter(self._backlogs[mailbox])), mailbox)
            host.delivered[mailbox] += 1
            self.assign(call, host)
            host.send(self._delivery(call))

    def _delivery(self, call: Call) -> wire.Deliver:
        run_state, ask = call.run_state, call.ask
        run_request = run_state.run_request
        # The root's host reads the session's turns by itself, so they never pass through a transaction.
        history_turns = self._history_turns if ask is None and run_state.number > 1 else 0
        return wire.Deliver(
            run=run_request.run,
            incarnation=run_request.incarnation,
            session=run_request.session,
            user=run_request.user,
            call=call.position,
            attempt=call.attempt,
            path=call.path,
            message=call.message,
            journal=[record for record in call.journal.values() if not isinstance(record, TextStreamed)],
            history=ask.history if ask else [run_request.history] if run_request.history else [],
            older_turns=first_turn_of(run_state.number) if history_turns else 0,
            history_turns=history_turns,
            definition=ask.definition if ask else None,
            attachment=ask.attachment if ask else values.NOTHING,
            stream=run_request.stream and not call.quiet and (ask is None or ask.stream),
            accepted=run_state.records[0].at,
            limits=run_request.limits,
            at=call.since,
            traceparent=run_request.traceparent,
        )


def _some_of(hosts: list[Connection]) -> list[Connection]:
    return hosts if len(hosts) <= CHOICES else random.choices(hosts, k=CHOICES)


def _with_room(hosts: list[Connection], mailbox: str) -> list[Connection]:
    return [host for host in hosts if host.delivered[mailbox] < host.allowed[mailbox]]
