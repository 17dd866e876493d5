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
RESULT_GRACE_SECONDS = 1.0
#: How long past its drain a runtime may take to close. A user's code may be blocking its loop.
CLOSE_TIMEOUT_SECONDS = 15.0


class _SigtermHandler:
    def __init__(self) -> None:
        #: For each open runtime, a function that starts its shutdown, and the seconds that this may take.
        self._shutdowns: dict[Callable[[], concurrent.futures.Future[None]], float] = {}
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
        """For the block, have SIGTERM call `drain`, which may take `seconds`, and then `close`."""
        loop, block_exited = asyncio.get_running_loop(), asyncio.Event()

        async def end() -> None:
            try:
                await drain()
                await asyncio.wait_for(block_exited.wait(), RESULT_GRACE_SECONDS)
            finally:
                await close()

        def begin() -> concurrent.futures.Future[None]:
            return asyncio.run_coroutine_threadsafe(end(), loop)

        self._shutdowns[begin] = seconds + CLOSE_TIMEOUT_SECONDS
        with self.handled():
            try:
                yield
            finally:
                block_exited.set()
                del self._shutdowns[begin]
                if self._received:
                    # Never return: the program must not go on as if it had not been signalled.
                    await loop.create_future()

    def _handle(self, number: int, _frame: object) -> None:
        if self._shutdowns and not self._received:
            self._received = True
            shutdowns = {begin(): seconds for begin, seconds in list(self._shutdowns.items())}
            threading.Thread(target=self._signal_again, args=[shutdowns], daemon=True).start()
            return
        signal.signal(number, self._previous)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process cannot be ended by a signal

    def _signal_again(self, shutdowns: dict[concurrent.futures.Future[None], float]) -> None:
        concurrent.futures.wait(shutdowns, max(shutdowns.values()))
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        # A signal that comes just before the main thread sleeps does not wake it, and nothing else would.
        while signal.getsignal(signal.SIGTERM) == self._handle:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(0.1)


sigterm = _SigtermHandler()
