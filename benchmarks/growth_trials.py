"""The works of `growth.py`. Each size of each runs in a process of its own, on an empty store."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from checks import check_equal
from growth_meter import Cost, Meter, PostgreSQL, SQLite
from harness import serve_trial
from postgres import Server
from scratch import scratch_folder

from elenco import Actor, Agent, Context, Image, Prompt, Runtime, ScriptedModel, Steps, Workflow, actor

ITEM_BYTES = 100
IMAGE_BYTES = 5_000_000
REPEATS = 100  # of a work that is too short to measure once
ENDED_RUNS = 10
STARTS_AT_ONCE = 100


class Bench(NamedTuple):
    meter: Meter
    engine: Literal["ray", "inline"]

    def runtime(self, root: Actor) -> Runtime:
        return Runtime(root, store=self.meter.store.url, engine=self.engine)


def noise(seed: int, size: int = ITEM_BYTES) -> bytes:
    """Bytes that no store can compress, or share with those of another seed."""
    return hashlib.shake_128(str(seed).encode()).digest(size)


@actor
async def appender(ctx: Context, count: int) -> int:
    return sum([await ctx.state.append("items", noise(n)) == n + 1 for n in range(count)])


@actor
async def reader(ctx: Context, count: int) -> int:
    right = 0
    for n in range(count):
        await ctx.state.append("items", noise(n))
        items = await ctx.state.get("items")
        right += items[n:] == [noise(n)]
    return right


@actor
async def updater(ctx: Context, count: int) -> int:
    right = 0
    for n in range(count):
        items = await ctx.state.update("items", lambda items: [*items, noise(len(items))], [])
        right += items[n:] == [noise(n)]
    return right


@actor
async def asker(ctx: Context, count: int) -> list[Any]:
    answers = await ctx.gather(*(ctx.pause("question", n) for n in range(count)), limit=max(count, 1))
    return [answer.value for answer in answers]


@actor
async def counter(ctx: Context, message: None) -> int:
    return ctx.history[-1].output + 1 if ctx.history else 1


def growing_list(root: Actor) -> Callable[[Bench, int], Awaitable[None]]:
    async def work(bench: Bench, count: int) -> None:
        async with bench.runtime(root) as rt:
            await rt.run(1)
            with bench.meter.measuring():
                result = await rt.run(count, session_id="list")
            check_equal("the number of right replies", result.output, count)
            check_equal("the list", (await rt.state("list"))["items"], list(map(noise, range(count))))

    return work


async def pauses(bench: Bench, count: int) -> None:
    async with bench.runtime(asker) as rt:
        await rt.run(0)
        with bench.meter.measuring():
            run = await rt.start(count)
            for pause in (await run.result()).pauses:
                await run.answer(pause.id, value=-pause.details)
            result = await run.result()
        check_equal("the list of answers", result.output, [-n for n in range(count)])


async def images(bench: Bench, turns: int) -> None:
    def describe(prompt: Prompt) -> str:
        shown = [media for message in prompt.messages for media in message.media]
        return " ".join(media.data[-4:].hex() for media in shown) or "no image"

    async def small_runs() -> None:
        for _ in range(REPEATS):
            check_equal("a small run's answer", (await rt.run("Hello")).output, "no image")

    async with bench.runtime(Agent("viewer", model=ScriptedModel(describe))) as rt:
        await small_runs()
        with bench.meter.measuring("small runs before"):
            await small_runs()
        with bench.meter.measuring():
            endings = []
            for turn in range(turns):
                image = Image(noise(turn, IMAGE_BYTES), "image/png")
                endings.append(image.data[-4:].hex())
                result = await rt.run(["What is this?", image], session_id="album")
                check_equal("what the model was shown", result.output, " ".join(endings))
        with bench.meter.measuring("small runs after"):
            await small_runs()


async def nested(bench: Bench, size: int) -> None:
    def produce(step: Any) -> bytes:
        return noise(0, step.input)

    root = Workflow("nested", steps=[Steps(Steps(produce, name="inner"), name="outer")])
    async with bench.runtime(root) as rt:
        await rt.run(1)
        with bench.meter.measuring():
            result = await rt.run(size)
        check_equal("the output", result.output, noise(0, size))


async def session(bench: Bench, turns: int) -> None:
    async with bench.runtime(counter) as rt:
        for _ in range(turns):
            await rt.run(None, session_id="long")
        with bench.meter.measuring():
            outputs = [(await rt.run(None, session_id="long")).output for _ in range(REPEATS)]
        check_equal("the count of turns", outputs, list(range(turns + 1, turns + REPEATS + 1)))


async def prune(bench: Bench, paused: int) -> None:
    async with bench.runtime(asker) as rt:
        waiting = []
        for first in range(0, paused, STARTS_AT_ONCE):
            waiting += await asyncio.gather(*(rt.run(1) for _ in range(min(STARTS_AT_ONCE, paused - first))))
        for _ in range(ENDED_RUNS):
            await rt.run(0)
        await asyncio.sleep(0.1)
        with bench.meter.measuring():
            deleted = [await rt.prune(older_than=0.01) for _ in range(REPEATS)]
        check_equal("the number of runs deleted", sum(deleted), ENDED_RUNS)
        check_equal("the runs' statuses", {result.status for result in waiting}, {"paused"})
        for result in (waiting[0], waiting[-1]):
            check_equal(
                "a kept run's status", (await (await rt.attach(result.run_id)).peek()).status, "paused"
            )


class Work(NamedTuple):
    run: Callable[[Bench, int], Awaitable[None]]
    size: int  # the smaller of the two
    unit: str
    #: The bytes that each unit of size brings, where stored bytes are to be compared with them.
    payload_bytes: int = 0


WORKS = {
    "append": Work(growing_list(appender), 1_000, "appends", ITEM_BYTES),
    "read": Work(growing_list(reader), 200, "appends, each then a get", ITEM_BYTES),
    "update": Work(growing_list(updater), 200, "updates", ITEM_BYTES),
    "pauses": Work(pauses, 100, "parallel pauses"),
    "images": Work(images, 2, "turns with an image", IMAGE_BYTES),
    "nested": Work(nested, 600_000, "bytes of output", 1),
    "session": Work(session, 1_000, f"turns, then {REPEATS} measured"),
    "prune": Work(prune, 1_000, f"paused runs, then {REPEATS} prunes"),
}


async def grow(name: str, size: int, engine: Any, server: dict[str, Any] | None) -> dict[str, Cost]:
    """The cost of each part of a work. Without a PostgreSQL server it runs on SQLite."""
    with scratch_folder() as folder:
        meter = Meter(PostgreSQL(Server(**server)) if server else SQLite(f"{folder}/growth.db"))
        await WORKS[name].run(Bench(meter, engine), size)
    return meter.costs


if __name__ == "__main__":
    serve_trial(grow)
