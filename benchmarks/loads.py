"""How sessions arrive. This runs in every contender's process, so it needs only the standard library."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import workload

Ask = Callable[[str, str], Awaitable[object]]  # from a question and a session's id to the answer
Done = tuple[int, object, float]  # a session, its answer, and the seconds that it took


@dataclass(frozen=True)
class Load:
    seconds: float  # after which no session starts
    in_flight: int = 1
    gap: float = 0  # idle seconds after each session
    rate: float = 0  # sessions a second, which then start whether or not the earlier ones have ended
    stream: bool = False
    model_seconds: float = 0  # that each model call takes

    @property
    def ramp_seconds(self) -> float:
        """How long a session waits for its model, and so how long an even load takes to build up."""
        return workload.CALLS_PER_SESSION * self.model_seconds


async def drive(ask: Ask, load: Load, first: int) -> list[Done]:
    numbers = itertools.count(first)
    done: list[Done] = []
    began = time.perf_counter()

    async def session() -> None:
        number, start = next(numbers), time.perf_counter()
        answer = await ask(workload.question(number), f"session-{number}")
        done.append((number, answer, time.perf_counter() - start))

    async def customer() -> None:
        await session()
        while time.perf_counter() < began + load.seconds:
            if load.gap:
                await asyncio.sleep(load.gap)
            await session()

    async with asyncio.TaskGroup() as group:
        if load.rate:
            for arrival in range(1, max(1, round(load.seconds * load.rate)) + 1):
                group.create_task(session())
                await asyncio.sleep(began + arrival / load.rate - time.perf_counter())
        else:
            for _ in range(load.in_flight):
                group.create_task(customer())
    return done
