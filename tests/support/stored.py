"""Makes the fixture of the current store format: `python -m support.stored`, from tests/."""

import asyncio
from datetime import date
from decimal import Decimal
from pathlib import Path

import elenco as e
from elenco.actors.stores.schema import VERSION
from support.scripts import relay

FOLDER = Path(__file__).parents[1] / "fixtures/stores"
RUNS = ("finished", "paused", "interrupted")
SAMPLE = {"on": date(2030, 1, 2), "price": Decimal("9.90"), "size": (1, 2), "tags": {"a"}}


def topology(stuck=None):
    async def lookup(ctx: e.Context, order_id: str) -> str:
        await ctx.state.append("seen", SAMPLE)
        if order_id == "paused":
            return f"paused {(await ctx.pause('status')).value}"
        if order_id == "interrupted" and stuck:
            stuck.set()
            await asyncio.Event().wait()
        return f"{order_id} shipped"

    def lead(prompt):
        delegation = e.call_tool("delegate_task_to_member", member_id="orders", task=prompt.user)
        return prompt.text if prompt.user == "recall" else delegation

    model = e.ScriptedModel(lambda prompt: e.call_tool("lookup", order_id=prompt.user), relay)
    orders = e.Agent("orders", model=model, tools=[lookup])
    return e.Team("desk", model=e.ScriptedModel(lead, relay), members=[orders])


async def main():
    stuck = asyncio.Event()
    async with e.Runtime(topology(stuck), store=f"sqlite:///{FOLDER}/v{VERSION}.db", engine="inline") as rt:
        runs = [await rt.start(name, run_id=name, session_id=name, stream=True) for name in RUNS]
        await asyncio.gather(runs[0].result(), runs[1].result(), stuck.wait())


if __name__ == "__main__":
    asyncio.run(main())
