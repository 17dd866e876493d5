"""SIGTERM ends the process as it would have, but only once every open runtime has drained and closed."""

import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

#: How long callers get to use the results of the runs that a drain has finished.
LAST_WORDS = 1.0
#: How long past its drain a runtime may take to close. A user's code may be blocking its loop.
CLOSING = 15.0


class _Sigterm:
    def __init__(self) -> None:
        self._endings: dict[Callable[[], concurrent.futures.Future[None]], float] = {}
        self._received = False
        self._previous: Any = signal.SIG_DFL
        self._users = 0

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Take the signal, unless the program has a handler of its own. Only the main thread can."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        current = signal.getsignal(signal.SIGTERM)
        if current == signal.SIG_DFL or getattr(current, "__module__", "").startswith("ray."):
            self._previous = signal.signal(signal.SIGTERM, self._handle)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and signal.getsignal(signal.SIGTERM) == self._handle:
                signal.signal(signal.SIGTERM, self._previous)

    @asynccontextmanager
    async def draining(
        self, drain: Callable[[], Awaitable[None]], close: Callable[[], Awaitable[None]], seconds: float
    ) -> AsyncIterator[None]:
        loop, left = asyncio.get_running_loop(), asyncio.Event()

        async def end() -> None:
            try:
                await drain()
                await asyncio.wait_for(left.wait(), LAST_WORDS)
            finally:
                await close()

        def begin() -> concurrent.futures.Future[None]:
            return asyncio.run_coroutine_threadsafe(end(), loop)

        self._endings[begin] = seconds + CLOSING
        with self.handled():
            try:
                yield
            finally:
                left.set()
                del self._endings[begin]
                if self._received:
                    await loop.create_future()  # the process is about to end

    def _handle(self, number: int, _frame: object) -> None:
        if self._endings and not self._received:
            self._received = True
            endings = {begin(): seconds for begin, seconds in list(self._endings.items())}
            threading.Thread(target=self._signal_again, args=[endings], daemon=True).start()
            return
        signal.signal(number, self._previous)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process cannot be ended by a signal

    def _signal_again(self, endings: dict[concurrent.futures.Future[None], float]) -> None:
        concurrent.futures.wait(endings, max(endings.values()))
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        # A signal that comes just before the main thread sleeps does not wake it, and nothing else would.
        while signal.getsignal(signal.SIGTERM) == self._handle:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(0.1)


sigterm = _Sigterm()
