"""One actor's bounded queue on one host, with credit-based flow control."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from elenco.actors.observer import Observer

STARTS_PER_LOOP_ITERATION = 64

#: Tells one sender how many messages it may have sent to a mailbox, in all.
GrantCredit = Callable[[str, int], None]


class Capacity(NamedTuple):
    concurrency: int  # messages at work
    size: int  # messages that wait


class Mail(Protocol):
    @property
    def shard(self) -> int:
        """Its sender."""

    @property
    def sent_at(self) -> float: ...

    def start(self) -> None: ...


class StartLimiter:
    """Keeps a host that is short of CPU from starting more than it can finish.

    Work that has begun runs in every iteration of the event loop, and only a few new messages start in each.
    So a surplus waits in mailboxes, where it costs little and shows in the metrics, and runs end steadily.
    """

    def __init__(self) -> None:
        self._started = 0
        self._waiting: dict[Callable[[], None], None] = {}

    def admits(self, try_again: Callable[[], None]) -> bool:
        """Whether a message may start now. If not, `try_again` is called in a later iteration."""
        if self._started >= STARTS_PER_LOOP_ITERATION:
            self._waiting[try_again] = None
            return False
        if not self._started:
            asyncio.get_running_loop().call_soon(self._next_iteration)
        self._started += 1
        return True

    def _next_iteration(self) -> None:
        self._started = 0
        while self._waiting and self._started < STARTS_PER_LOOP_ITERATION:
            try_again = next(iter(self._waiting))
            del self._waiting[try_again]
            try_again()


@dataclass(slots=True)
class _Window:
    """One sender's share of a mailbox."""

    size: int
    grant_credit: GrantCredit
    waiting: int = 0
    received: int = 0
    granted: int = 0

    @property
    def total(self) -> int:
        return self.received + self.size - self.waiting

    def free_a_place(self, mailbox: str) -> None:
        """As with a TCP window, credit is granted only once half of the window has come free."""
        self.waiting -= 1
        if 2 * (self.total - self.granted) >= self.size:
            self.granted = self.total
            self.grant_credit(mailbox, self.total)


class Mailbox:
    """Starts messages in order, `concurrency` at a time, and tells each sender how many more fit.

    A message that waits for a child does not count as at work. Otherwise two full actors that ask
    each other would deadlock.
    """

    def __init__(
        self,
        name: str,
        capacity: Capacity,
        observer: Observer,
        senders: Sequence[GrantCredit],
        limiter: StartLimiter,
    ) -> None:
        self.name = name
        self._limiter = limiter
        self._concurrency = capacity.concurrency
        self._observer = observer
        self._windows = [_Window(max(1, capacity.size // len(senders)), each) for each in senders]
        self._waiting: dict[Mail, _Window] = {}
        self._working: set[Mail] = set()
        observer.mailbox_changed(name, 0, 0)

    def reconnect(self, shard: int) -> int:
        """Start counting for a new connection, and return how many messages fit."""
        window = self._windows[shard]
        window.received = 0
        window.granted = window.total
        return window.total

    def put(self, mail: Mail) -> None:
        window = self._waiting[mail] = self._windows[mail.shard]
        window.received += 1
        window.waiting += 1
        self._advance()

    def occupy(self, mail: Mail) -> None:
        """Count a message as at work again. A reply never waits for a free place."""
        self._working.add(mail)

    def release(self, mail: Mail) -> None:
        if window := self._waiting.pop(mail, None):
            window.free_a_place(self.name)
        self._working.discard(mail)
        self._advance()

    def _advance(self) -> None:
        while self._waiting and len(self._working) < self._concurrency:
            if not self._limiter.admits(self._advance):
                break
            mail = next(iter(self._waiting))
            self._waiting.pop(mail).free_a_place(self.name)
            self._working.add(mail)
            self._observer.message_taken(self.name, max(0.0, time.time() - mail.sent_at))
            mail.start()
        self._observer.mailbox_changed(self.name, len(self._waiting), len(self._working))
