"""Keeps a host that is short of CPU from starting more than it can finish.

Work that has begun takes every turn of the event loop, and new messages get only a few places in each.
So a surplus waits in mailboxes, where it costs little and shows in the metrics, and runs end steadily.
"""

import asyncio
from collections.abc import Callable

STARTS_PER_TURN = 64


class StartLimiter:
    def __init__(self) -> None:
        self._passed = 0
        self._waiting: dict[Callable[[], None], None] = {}

    def admits(self, try_again: Callable[[], None]) -> bool:
        """Whether a message may start now. If not, `try_again` is called in a later turn."""
        if self._passed >= STARTS_PER_TURN:
            self._waiting[try_again] = None
            return False
        if not self._passed:
            asyncio.get_running_loop().call_soon(self._turn)
        self._passed += 1
        return True

    def _turn(self) -> None:
        self._passed = 0
        while self._waiting and self._passed < STARTS_PER_TURN:
            try_again = next(iter(self._waiting))
            del self._waiting[try_again]
            try_again()
