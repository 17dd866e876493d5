"""A host's dealings with one shard of the state actor, and the calls that it has from there."""

import asyncio
from typing import TYPE_CHECKING

from elenco.actors.errors import ElencoError
from elenco.actors.host.activation import Activation
from elenco.actors.host.permits import Permits
from elenco.actors.protocol import wire
from elenco.actors.protocol.link import Link, Transport, log

if TYPE_CHECKING:
    from elenco.actors.host.host import Host


class ShardConnection:
    def __init__(self, host: "Host", shard: int, transport: Transport, *, restarted: bool) -> None:
        self.host = host
        self.shard = shard
        self.link = Link(transport, self)
        self.permits = Permits(self.link)
        self.ready = asyncio.Event()
        self.activations: dict[tuple[str, str, str], Activation] = {}  # by run, incarnation and call
        self._restarted = restarted

    def greeting(self, connection: str) -> wire.Hello:
        mailboxes = {} if self.host.leaving else self.host.mailboxes
        room = {name: mailbox.reconnect(self.shard) for name, mailbox in mailboxes.items()}
        working = [(*key, activation.delivery.attempt) for key, activation in self.activations.items()]
        return wire.Hello(connection, self.host.name, room, working, self._restarted, self.permits.declared())

    def connected(self) -> None:
        self._restarted = False
        self.ready.set()
        for activation in self.activations.values():
            activation.ask_again()

    def notice(self, notice: wire.Notice) -> None:
        assert not isinstance(notice, wire.JournalUpdate)
        if isinstance(notice, wire.Granted):
            return self.permits.grant(notice.ticket)
        activation = self.activations.get(key := (notice.run, notice.incarnation, notice.call))
        match notice:
            case wire.Deliver():
                if activation:
                    activation.drop()
                if mailbox := self.host.mailboxes.get(wire.SPAWNED if notice.definition else notice.path):
                    activation = self.activations[key] = Activation(self, mailbox, notice)
                    mailbox.put(activation)
            case wire.Reply() if activation:
                activation.reply(notice.record)
            case wire.Drop() if activation and activation.delivery.attempt == notice.attempt:
                activation.drop()
        return None

    def unreachable(self, error: ElencoError) -> None:
        log.debug("%s keeps its work and waits for the state actor: %s", self.host.name, error)

    def forget(self, activation: Activation) -> None:
        delivery = activation.delivery
        del self.activations[delivery.run, delivery.incarnation, delivery.call]

    def announce_room(self, mailbox: str, total: int) -> None:
        self.link.send(wire.Credit(self.link.connection, mailbox, total))
