import asyncio

import elenco as e
from elenco.actors.kernel.mailbox import Mailbox


async def test_a_full_mailbox_slows_its_senders_and_loses_nothing(inline, monkeypatch):
    depths, at_work, peak = [], set(), 0
    put = Mailbox.put
    monkeypatch.setattr(Mailbox, "put", lambda box, item: (put(box, item), depths.append(len(box._waiting))))

    @e.actor(concurrency=2, mailbox_size=3)
    async def worker(ctx, number):
        nonlocal peak
        at_work.add(number)
        peak = max(peak, len(at_work))
        await ctx.state.incr("n")
        at_work.remove(number)
        return number

    async with inline(worker) as rt:
        results = await asyncio.gather(*map(rt.run, range(50)))
    assert [result.output for result in results] == list(range(50))
    assert (peak, max(depths)) == (2, 3)


async def test_full_actors_that_ask_each_other_do_not_deadlock(inline):
    @e.actor(concurrency=1, mailbox_size=1)
    async def pong(ctx, left):
        return await ctx.ask("ping", left - 1)

    @e.actor(concurrency=1, mailbox_size=1, members=[pong])
    async def ping(ctx, left):
        return await ctx.ask(pong, left) if left else "done"

    async with inline(ping) as rt:
        results = await asyncio.gather(*(rt.run(4) for _ in range(10)))
    assert {result.output for result in results} == {"done"}


async def test_a_cancelled_message_leaves_the_mailbox_unread(inline, tally, gate):
    @e.actor(concurrency=1)
    async def worker(ctx, message):
        tally.add(message)
        await gate.wait()

    async with inline(worker) as rt:
        _, second, third = [await rt.start(message) for message in "abc"]
        await second.cancel()
        gate.open()
        await third.result()
    assert tally.entries == ["a", "c"]
