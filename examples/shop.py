"""A desk for `elenco serve`, with a slow member and a tool that needs approval."""

import asyncio

from common import ask, model

from elenco import Agent, Context, Team, call_tool, tool


async def track(ctx: Context, order_id: str) -> str:
    """Find where an order is."""
    await ctx.state.incr("lookups")
    await asyncio.sleep(0.5)  # the carrier is slow
    return f"{order_id} shipped on Monday."


@tool(approval=True)
def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"{order_id} is refunded."


def choose(prompt):
    member = "billing" if "refund" in prompt.user.lower() else "orders"
    return call_tool("delegate_task_to_member", member_id=member, task=prompt.user)


def last_result(prompt):
    return prompt.results[-1]


orders = Agent(
    "orders",
    description="Tracks orders.",
    tools=[track],
    model=model(call_tool("track", order_id="ord-1"), last_result),
)
billing = Agent(
    "billing",
    description="Refunds orders.",
    tools=[refund],
    model=model(call_tool("refund", order_id="ord-1"), last_result),
)
desk = Team("desk", members=[orders, billing], model=model(choose, last_result))

if __name__ == "__main__":
    print(ask(desk, "Where is ord-1?").output)
