import asyncio
import os
import signal
from contextlib import suppress

import psutil
from support.gates import until
from support.scripts import desk

import elenco as e


async def test_a_frozen_host_is_replaced_and_a_slow_tool_is_left_alone(on_ray, tally, gate):
    async def lookup(ctx: e.Context, order_id: str) -> int:
        tally.add(os.getpid())
        await gate.wait()
        await asyncio.sleep(6)  # longer than host_timeout
        return await ctx.state.incr("lookups")

    async with on_ray(desk(lookup), host_timeout=4) as rt:
        run = await rt.start("o1")
        await tally.reaches(1)
        frozen = psutil.Process(int(tally.entries[0]))
        frozen.send_signal(signal.SIGSTOP)
        try:
            gate.open()
            assert (await run.result()).output == "1"
            await until(lambda: not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE)
        finally:
            with suppress(psutil.NoSuchProcess):
                frozen.kill()
    assert len(set(tally.entries)) == len(tally.entries) == 2
