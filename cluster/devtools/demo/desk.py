"""A shop's help desk: a team within a team, and what its customers ask."""

import random

from elenco.actors.agents.agent import Agent
from elenco.actors.api.context import Context
from elenco.actors.models.model import Model
from elenco.topology.teams.team import Team

_QUESTIONS = ("Do refunds cover {order}? It arrived broken.", "Has shipping sent {order} yet?")
_SPECIALIST = "Call your tool with the order's id, then answer in one sentence."
_LEADER = "Always delegate, and put the order's id in the task. Answer briefly."


def help_desk(model: Model) -> Team:
    """The demo's team, with every agent on `model`."""
    shipping = Agent(
        "shipping", model=model, description="Where an order is", instructions=_SPECIALIST, tools=[track]
    )
    policy = Agent(
        "policy", model=model, description="The rules on returns", instructions=_SPECIALIST, tools=[check_age]
    )
    payments = Agent(
        "payments", model=model, description="What was paid", instructions=_SPECIALIST, tools=[find_payment]
    )
    refunds = Team(
        "refunds",
        model=model,
        description="Whether an order can be refunded",
        instructions=_LEADER,
        members=[policy, payments],
        mode="broadcast",
    )
    return Team("desk", model=model, instructions=_LEADER, members=[shipping, refunds])


def question(customer: int) -> str:
    """What the customer with this number asks."""
    return _QUESTIONS[customer % len(_QUESTIONS)].format(order=f"ord-{1001 + customer}")


# The shop is imaginary: each tool makes up its facts from the order's id.


async def track(ctx: Context, order_id: str) -> str:
    """Find where an order is."""
    await ctx.state.incr("lookups")
    return f"{order_id} is in {random.Random(order_id).choice(['Lisbon', 'Nairobi', 'Osaka', 'Quito'])}."


def check_age(order_id: str) -> str:
    """Check whether an order is recent enough to return."""
    return f"{order_id} is on day {random.Random(order_id).randint(2, 29)} of 30 for returns."


def find_payment(order_id: str) -> str:
    """Find what was paid for an order."""
    return f"{order_id} cost ${random.Random(order_id).randint(12, 240)}, paid by card."
