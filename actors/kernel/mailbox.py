"""One actor's bounded queue on one host."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from elenco.actors.kernel.actor import Hosting
from elenco.actors.observer import Observer

if TYPE_CHECKING:
    from elenco.actors.kernel.activation import Activation


class Mailbox:
    """Starts messages in order, `concurrency` at a time, and tells the sender how many more fit.

    A message that waits for a child does not count as at work. Otherwise two full actors that ask
    each other would deadlock.
    """

    def __init__(
        self, name: str, hosting: Hosting, observer: Observer, announce: Callable[[str, int], None]
    ) -> None:
        self.name = name
        self._hosting = hosting
        self._observer = observer
        self._announce = announce
        self._waiting: dict[Activation, None] = {}
        self._working: set[Activation] = set()
        self._received = self._announced = 0
        observer.mailbox_changed(name, 0)

    def reconnect(self) -> int:
        """Start counting for a new connection, and return how many messages fit."""
        self._received, self._announced = 0, self._hosting.mailbox_size - len(self._waiting)
        return self._announced

    def put(self, activation: "Activation") -> None:
        self._received += 1
        self._waiting[activation] = None
        self._advance()

    def occupy(self, activation: "Activation") -> None:
        """Count a message as at work again. A reply never waits for a free place."""
        self._working.add(activation)

    def release(self, activation: "Activation") -> None:
        self._waiting.pop(activation, None)
        self._working.discard(activation)
        self._advance()

    def _advance(self) -> None:
        while self._waiting and len(self._working) < self._hosting.concurrency:
            activation = next(iter(self._waiting))
            del self._waiting[activation]
            self._working.add(activation)
            self._observer.message_taken(self.name, max(0.0, time.time() - activation.delivery.at))
            activation.start()
        self._observer.mailbox_changed(self.name, len(self._waiting))
        # Like a TCP window, room is announced only once half of it has come free.
        total = self._received + self._hosting.mailbox_size - len(self._waiting)
        if 2 * (total - self._announced) >= self._hosting.mailbox_size:
            self._announced = total
            self._announce(self.name, total)
