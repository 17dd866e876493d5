"""How a command ends: its exit codes, and what a signal does to it."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from enum import IntEnum
from typing import Any, NoReturn

import typer

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_THREAD_EXIT_SECONDS = 1


class Exit(IntEnum):
    """A signal gives 128 plus its number, as in a shell."""

    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3


def finish(
    work: Coroutine[Any, Any, Exit], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None
) -> NoReturn:
    """Run a command's work and exit. A signal cancels it, with the signal's number as the reason."""
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        if number == signal.SIGINT and received:
            # The user will not wait. Our child processes end by themselves when their input closes.
            os._exit(128 + number)
        if not received:
            received.append(number)
            loop.call_soon_threadsafe(task.cancel, number)

    with asyncio.Runner(loop_factory=new_loop) as runner, ExitStack() as handlers:
        loop = runner.get_loop()
        task = loop.create_task(work)
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                # Not the loop's own handlers, which wait for as long as a user's code blocks it.
                handlers.callback(signal.signal, number, signal.signal(number, interrupt))
        loop.run_until_complete(asyncio.wait([task]))
        if received:
            _leave(128 + received[0])
        loop.set_default_executor(ThreadPoolExecutor())  # or closing waits for a stuck `asyncio.to_thread`
    raise typer.Exit(task.result())


def abandon_stuck_threads(code: int) -> None:
    """Call this as the process exits. Idle threads end at once, and then the exit is an ordinary one."""

    def watch() -> None:
        time.sleep(_THREAD_EXIT_SECONDS)
        if any(not each.daemon and each is not threading.main_thread() for each in threading.enumerate()):
            _leave(code)

    threading.Thread(target=watch, daemon=True).start()


def _leave(code: int) -> NoReturn:
    """An ordinary exit would wait for every thread, and a tool on one cannot be cancelled."""
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)
