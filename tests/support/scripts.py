"""Scripted models and small topologies that many tests share."""

import elenco as e


def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def relay(prompt):
    return " | ".join(prompt.results)


def calling(*calls):
    """Makes these calls in one reply, then answers with their results."""
    return e.ScriptedModel(list(calls), relay)


def saying(name, text=None, **options):
    """An agent that answers `text`, or else with its name and what it was asked."""
    model = e.ScriptedModel(text or (lambda prompt: f"{name}({prompt.user})"))
    return e.Agent(name, model=model, description=f"The {name} desk", **options)


def delegating_to(member):
    def delegate(prompt):
        return e.call_tool("delegate_task_to_member", member_id=member, task=prompt.user)

    return e.ScriptedModel(delegate, relay)


def broadcasting():
    return e.ScriptedModel(lambda prompt: e.call_tool("delegate_task_to_members", task=prompt.user), relay)


def desk(lookup, **options):
    """A leader that delegates to `orders`, which calls `lookup(order_id)`. `options` are for `orders`."""
    model = e.ScriptedModel(lambda prompt: e.call_tool("lookup", order_id=prompt.user), relay)
    orders = e.Agent("orders", model=model, tools=[lookup], **options)
    return e.Team("desk", model=delegating_to("orders"), members=[orders])


@e.actor
async def broken(ctx, message):
    raise RuntimeError("out of order")


def echoing(name, **options):
    """An agent that answers with everything that it was shown."""
    return e.Agent(name, model=e.ScriptedModel(lambda prompt: f"{name} saw [{prompt.text}]"), **options)


async def heard(rt, message, *types, **options):
    """The data of a run's events of these types."""
    run = await rt.start(message, **options)
    return [event.data async for event in run.events() if event.type in types]
