"""What Elenco is for, once through on real Ray. This is the only test of the quick tier that starts Ray."""

import os
import signal

import pytest
from support.scripts import calling, delegating_to, relay

import elenco as e

pytestmark = pytest.mark.quick


async def test_a_team_refunds_once_across_an_approval_and_a_killed_host(on_ray, tally, gate, tmp_path):
    pid_file = tmp_path / "pid"

    def lookup(order_id: str) -> str:
        tally.add("lookup")
        return f"{order_id} is lost"

    @e.tool(approval=True)
    async def refund(ctx: e.Context, cents: int) -> str:
        tally.add("refund")
        return f"refunded {await ctx.state.incr('refunded', cents)}"

    async def notify(ctx: e.Context) -> str:
        pid_file.write_text(str(os.getpid()))
        tally.add(f"notify {ctx.idempotency_key}")
        await gate.wait()
        return "notified"

    script = e.ScriptedModel(
        lambda prompt: e.call_tool("lookup", order_id=prompt.user),
        e.call_tool("refund", cents=500),
        e.call_tool("notify"),
        relay,
    )
    orders = e.Agent("orders", model=script, tools=[lookup, refund, notify])
    desk = e.Team("desk", model=delegating_to("orders"), members=[orders])
    boss = e.Supervisor(
        "boss",
        model=calling(e.call_tool("transfer_to_desk", task="ord-1")),
        members=[desk],
        output_mode="last_message",
        name_addition=False,
        add_handoff_back_messages=False,
    )

    async with on_ray(boss) as rt:
        run = await rt.start("Where is my parcel?", session_id="ana")
        [pause] = (await run.result()).pauses
        assert (pause.kind, pause.name, pause.details) == ("approval", "refund", {"cents": 500})
        assert tally.entries == ["lookup"]

        await run.answer(pause.id, approve=True)
        await tally.reaches(3)
        hosts = {actor.path: actor.pid for actor in await rt.actors()}
        victim = int(pid_file.read_text())
        assert victim == hosts["boss/desk/orders"] != os.getpid()
        os.kill(victim, signal.SIGKILL)
        await tally.reaches(4)
        assert int(pid_file.read_text()) != victim
        gate.open()

        result = await run.result()
        assert (result.status, result.output) == ("completed", "ord-1 is lost | refunded 500 | notified")
        assert await rt.state("ana") == {"refunded": 500}

    # Only the tool that the kill cut short runs again, and it keeps its idempotency key.
    notified = tally.entries[2]
    assert tally.entries == ["lookup", "refund", notified, notified]
