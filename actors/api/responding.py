"""What surrounds every actor's `receive`: its timeout, and its hooks before and after the run."""

import asyncio
from dataclasses import replace
from typing import Any

from elenco.actors.api.actor import Actor, Signal
from elenco.actors.api.context import Context
from elenco.actors.errors import TimedOut
from elenco.actors.protocol import values


async def respond(actor: Actor, ctx: Context, message: Any) -> Any:
    if (seconds := actor.guards.timeout) is None:
        return await _with_hooks(actor, ctx, message)
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await _with_hooks(actor, ctx, message)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise TimedOut(f"{actor.name!r} took over {seconds} s. Raise timeout= if it needs more.") from None


async def _with_hooks(actor: Actor, ctx: Context, message: Any) -> Any:
    screened = await ctx.hooks.fire(ctx, "before_run", message)
    if screened is not message and ctx.history and ctx.history[-1].status == "running":
        ctx.history[-1] = replace(ctx.history[-1], input=screened)
    answer = await actor.receive(ctx, screened)
    if isinstance(answer, Signal):
        return answer
    output = await ctx.hooks.fire(ctx, "after_run", answer)
    if output is not answer:
        ctx.remember(actor.revise_notes(values.decode(ctx._activation.notes), output))
    return output
