import asyncio
import os

import elenco as e


async def test_a_message_that_kills_its_host_fails_its_own_run_and_spares_the_others(on_ray, tally):
    @e.actor(spawns=False)
    async def worker(ctx, message):
        if message == "poison":
            tally.add("death")
            await asyncio.sleep(0.3)  # its neighbours have started by then
            os._exit(1)
        # They are still at work at every death, unless the poison is kept away from their last attempt.
        await asyncio.sleep(1)
        return message

    async with on_ray(e.actor(name="root", members=[worker], spawns=False)(_pass_on), max_restarts=2) as rt:
        *others, poison = await asyncio.gather(*map(rt.run, ["a", "b", "poison"]))
    assert [result.output for result in others] == ["a", "b"]
    assert isinstance(poison.error, e.HostLost) and len(tally.entries) == 3


async def _pass_on(ctx, message):
    return await ctx.ask("worker", message)


async def test_it_also_spares_those_that_wait_for_a_child(on_ray, tally):
    @e.actor(spawns=False)
    async def slow(ctx, message):
        await tally.reaches(2)
        await asyncio.sleep(4)  # past the poison's last attempt, if that is let in beside its parent's
        return message

    @e.actor(members=[slow], spawns=False)
    async def worker(ctx, message):
        if message == "poison":
            await asyncio.sleep(0.3)
            tally.add("death")
            os._exit(1)
        return await ctx.ask(slow, message)

    async with on_ray(worker, max_restarts=2) as rt:
        *others, poison = await asyncio.gather(*map(rt.run, ["a", "b", "poison"]))
    assert [result.output for result in others] == ["a", "b"]
    assert isinstance(poison.error, e.HostLost)
