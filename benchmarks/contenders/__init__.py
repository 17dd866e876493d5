"""What every contender shares: the loop that asks the questions, and its line to the harness.

A contender is a module that passes `serve` a context manager, from the model's URL to an `Ask`.
"""

import asyncio
import gc
import json
import os
import platform
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version

import uvloop
import workload

Ask = Callable[[str, str], Awaitable[object]]  # from a question and a session's id to the answer


def serve(desk: Callable[[str], AbstractAsyncContextManager[Ask]], packages: Iterable[str]) -> None:
    """Say which versions run, then answer each batch that the harness orders, until input ends."""
    harness = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a framework prints must not be read as a reply

    async def main() -> None:
        async with desk(sys.argv[1]) as ask:
            versions = {name: version(name) for name in packages} | {"Python": platform.python_version()}
            print(json.dumps(versions), file=harness, flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await _batch(ask, **json.loads(line))), file=harness, flush=True)

    uvloop.run(main())


def tune_collector() -> None:
    """Elenco does this in its own hosts, so the others get it too."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


async def _batch(ask: Ask, start: int, stop: int, in_flight: int) -> list[tuple[int, object]]:
    waiting = iter(range(start, stop))
    answers = []

    async def customer() -> None:
        for session in waiting:
            answers.append((session, await ask(workload.question(session), f"session-{session}")))

    await asyncio.gather(*(customer() for _ in range(in_flight)))
    return answers
