"""A topology from a seed. Every tool and step in it has its own name, and is called once in a run."""

import asyncio
import itertools
import random

from patterns import test_nesting
from support.scripts import broadcasting, relay

import elenco as e
from simulation.faulty_cluster import crash_this_host


def _planner(name, inner):
    def plan(prompt):
        return e.call_tool("run_plan", steps=[e.PlanStep("1", inner.name, prompt.user)])

    def answer(prompt):  # a planner is also shown the live state, which rightly depends on timing
        return relay(prompt).partition("\n\nThe state is now")[0]

    return e.Planner(name, model=e.ScriptedModel(plan, answer), members=[inner])


PATTERNS = test_nesting.PATTERNS | {"planner": _planner}


class Generator:
    def __init__(self, seed, faults, witness):
        self._random = random.Random(f"topology {seed}")
        self._numbers = itertools.count(1)
        self._faults = faults
        self._witness = witness

    def actor(self, depth):
        if depth == 0:
            return self._leaf()
        name = self._name("node")
        if self._random.random() < 0.55:
            return PATTERNS[self._random.choice(sorted(PATTERNS))](name, self.actor(depth - 1))
        members = [self.actor(self._random.randrange(depth)) for _ in range(2)]
        return self._random.choice((self._broadcast, self._parallel, self._gather))(name, members)

    def _leaf(self):
        approvals = [self._random.random() < 0.3 for _ in range(self._random.randint(1, 2))]
        kinds = ["pay" if each else self._random.choice(("count", "count", "fail")) for each in approvals]
        works = [self._work(kind) for kind in kinds]
        calls = [e.call_tool(work.__name__) for work in works]
        replies = self._random.choice((calls, [calls]))  # one after the other, or at once
        return e.Agent(
            self._name("leaf"),
            model=e.ScriptedModel(*replies, relay, max_concurrency=self._random.choice((None, None, 1))),
            tools=[e.tool(approval=approval)(work) for work, approval in zip(works, approvals, strict=True)],
            **self._random.choice(({}, {"concurrency": 1, "mailbox_size": 1})),
        )

    def _broadcast(self, name, members):
        return e.Team(name, model=broadcasting(), members=members, mode="broadcast")

    def _parallel(self, name, members):
        return e.Workflow(name, steps=[e.Parallel(*members)])

    def _gather(self, name, members):
        work = self._work("step")

        async def receive(ctx, message):
            asks = [ctx.ask(member, message) for member in members]
            return repr(await ctx.gather(ctx.step(work.__name__, work, ctx), *asks))

        return e.actor(name=name, members=members)(receive)

    def _work(self, kind):
        name = self._name(kind)

        async def work(ctx: e.Context) -> str:
            self._witness.acted(ctx, name)
            await self._take_time(name)
            self._witness.counted(ctx, name, await ctx.state.incr("total"))
            await self._take_time(name)
            if kind == "fail":
                raise ConnectionError(f"{name} is down")
            return f"{name} of {ctx.run_id}"

        work.__name__ = name
        return work

    async def _take_time(self, name):
        await asyncio.sleep(self._faults.seconds(0.5))
        if self._faults.strikes("host crash in a tool", name):
            await crash_this_host.get()()

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"
