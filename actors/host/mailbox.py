"""One actor's bounded queue on one host."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from elenco.actors.api.actor import Hosting
from elenco.actors.host.start_limiter import StartLimiter
from elenco.actors.observer import Observer

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation


Announce = Callable[[str, int], None]


@dataclass(slots=True)
class _Window:
    """One sender's share of a mailbox."""

    size: int
    announce: Announce
    waiting: int = 0
    received: int = 0
    announced: int = 0

    @property
    def total(self) -> int:
        return self.received + self.size - self.waiting


class Mailbox:
    """Starts messages in order, `concurrency` at a time, and tells each sender how many more fit.

    A message that waits for a child does not count as at work. Otherwise two full actors that ask
    each other would deadlock.
    """

    def __init__(
        self,
        name: str,
        hosting: Hosting,
        observer: Observer,
        senders: Sequence[Announce],
        start_limiter: StartLimiter,
    ) -> None:
        self.name = name
        self._start_limiter = start_limiter
        self._hosting = hosting
        self._observer = observer
        self._windows = [_Window(max(1, hosting.mailbox_size // len(senders)), each) for each in senders]
        self._waiting: dict[Activation, _Window] = {}
        self._working: set[Activation] = set()
        observer.mailbox_changed(name, 0, 0)

    def reconnect(self, shard: int) -> int:
        """Start counting for a new connection, and return how many messages fit."""
        window = self._windows[shard]
        window.received = 0
        window.announced = window.total
        return window.total

    def put(self, activation: "Activation") -> None:
        window = self._waiting[activation] = self._windows[activation.connection.shard]
        window.received += 1
        window.waiting += 1
        self._advance()

    def occupy(self, activation: "Activation") -> None:
        """Count a message as at work again. A reply never waits for a free place."""
        self._working.add(activation)

    def release(self, activation: "Activation") -> None:
        if window := self._waiting.pop(activation, None):
            window.waiting -= 1
        self._working.discard(activation)
        self._advance()

    def _advance(self) -> None:
        while self._waiting and len(self._working) < self._hosting.concurrency:
            if not self._start_limiter.admits(self._advance):
                break
            activation = next(iter(self._waiting))
            self._waiting.pop(activation).waiting -= 1
            self._working.add(activation)
            self._observer.message_taken(self.name, max(0.0, time.time() - activation.delivery.at))
            activation.start()
        self._observer.mailbox_changed(self.name, len(self._waiting), len(self._working))
        # Like a TCP window, room is announced only once half of it has come free.
        for window in self._windows:
            if 2 * (window.total - window.announced) >= window.size:
                window.announced = window.total
                window.announce(self.name, window.total)
