"""What every contender shares: its line to the harness.

A contender is a module that passes `serve` a context manager. That takes the model's URL and the path of
a SQLite file, a PostgreSQL URL, or None to stay in memory, and gives a `Desk`.
"""

import asyncio
import gc
import json
import os
import platform
import sys
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TextIO

import uvloop
from loads import Ask, Load, drive


@dataclass(frozen=True)
class Desk:
    ask: Ask
    stream: Ask | None = None  # gives all the text that was streamed


def serve(
    opened: Callable[[str, str | None], AbstractAsyncContextManager[Desk]],
    packages: Iterable[str],
    run: Callable[[Coroutine[Any, Any, None]], None] = uvloop.run,
) -> None:
    """Say which versions run, then carry out each order of the harness, until input ends."""
    harness = replies()

    async def main() -> None:
        async with opened(sys.argv[1], sys.argv[2] or None) as desk:
            versions = {name: version(name) for name in packages} | {"Python": platform.python_version()}
            print(json.dumps(versions), file=harness, flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await _obey(desk, json.loads(line))), file=harness, flush=True)

    run(main())


def replies() -> TextIO:
    """Take standard output for replies alone. What a framework prints goes to standard error instead."""
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return output


def tune_collector() -> None:
    """Elenco does this in its own hosts, so the others get it too."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


async def _obey(desk: Desk, order: Any) -> object:
    load = Load(**order["load"])
    if not (ask := desk.stream if load.stream else desk.ask):
        raise NotImplementedError("this contender has no streaming desk.")
    return await drive(ask, load, order["first"])
