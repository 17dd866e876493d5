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
