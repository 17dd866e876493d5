"""One seed: people start, follow, answer and cancel runs, first without faults and then with them."""

import asyncio
import hashlib
import random
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import elenco as e
from elenco.actors.protocol import link
from elenco.actors.protocol.records import UNFINISHED
from simulation import guarantees
from simulation.faulty_cluster import FaultyRuntime
from simulation.generated import Generator
from simulation.injection import STORM, Faults
from simulation.virtual_loop import PerProcess, VirtualLoop
from simulation.witness import Witness

#: In virtual seconds. A run that has not ended by then is stuck.
DEADLINE = STORM + 120


@dataclass
class Outcome:
    violations: dict
    injected: Counter
    trace: list

    @property
    def digest(self):
        return hashlib.sha256(repr(self.trace).encode()).hexdigest()


def simulate(seed):
    calm, _ = _play(seed, calm=True)
    seen, faults = _play(seed, calm=False)
    return Outcome(guarantees.violations(seen, calm), faults.injected, seen.trace)


def _play(seed, *, calm):
    loop, witness, ids = VirtualLoop(), Witness(), random.Random(f"ids {seed}")
    faults = Faults(seed, witness, calm=calm)
    reply = e.ScriptedModel.reply

    async def slow_reply(model, prompt, attempt):
        witness.prompted(attempt.ctx, prompt)
        await asyncio.sleep(faults.seconds(0.3))
        return await reply(model, prompt, attempt)

    loop.set_exception_handler(
        lambda _, context: witness.errors.append(f"{context['message']}: {context.get('exception')!r}")
    )
    with (
        mock.patch("time.time", lambda: 1e9 + loop.time()),
        mock.patch("uuid.uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))),
        mock.patch("elenco.actors.kernel.state._turns", PerProcess()),
        mock.patch.object(e.ScriptedModel, "reply", slow_reply),
        # The state actor recovers from its own bugs, and only its log tells of them.
        mock.patch.object(
            link.log, "exception", lambda m: witness.errors.append(f"{m}: {sys.exception()!r}")
        ),
    ):
        try:
            loop.run_until_complete(_workload(seed, faults, witness, calm))
        finally:
            loop.end()
    return witness, faults


async def _workload(seed, faults, witness, calm):
    choices = random.Random(f"workload {seed}")
    root = Generator(seed, faults, witness).actor(choices.randint(1, 3))
    async with FaultyRuntime(root, faults, witness, choices.choice((1, 1, 2, 3))) as rt:
        people = [Person(rt, f"run{n}", seed, witness, calm) for n in range(choices.randint(2, 4))]
        try:
            async with asyncio.timeout(DEADLINE), asyncio.TaskGroup() as group:
                for person in people:
                    group.create_task(person.work())
            await asyncio.sleep(0 if calm else 6)  # for stale duplicates and cut-off hosts to do their worst
            for session in sorted(set(witness.sessions.values())):
                witness.totals[session] = (await rt.state(session)).get("total", 0)
        except* (TimeoutError, e.ElencoError) as errors:
            witness.errors.append(f"the caller got {errors.exceptions!r}")


class Person:
    """Sees one run through. Approvals do not depend on timing, so faults do not change them."""

    def __init__(self, rt, run_id, seed, witness, calm):
        self._rt = rt
        self._run_id = run_id
        self._seed = f"{seed} {run_id}"
        self._random = random.Random(self._seed)
        self._witness = witness
        self._calm = calm

    async def work(self):
        session, stream = self._random.choice(("ana", "bo")), self._random.random() < 0.5
        await asyncio.sleep(self._random.uniform(0, 1))
        run = await self._rt.start(self._run_id, run_id=self._run_id, session_id=session, stream=stream)
        self._witness.sessions[run.id] = session
        cancels = not self._calm and self._random.random() < 0.2
        await asyncio.gather(self._follow(run), *([self._cancel(run)] if cancels else []))

    async def _follow(self, run):
        heard, answered = self._witness.events[run.id], set()
        while True:
            async for event in run.events(after=heard[-1].id if heard else -1):
                heard.append(event)
            if heard[-1].type.removeprefix("run_") not in UNFINISHED:
                break
            pauses = [pause for pause in (await run.result()).pauses if pause.id not in answered]
            answered.update(pause.id for pause in pauses)
            await asyncio.gather(asyncio.sleep(0.05), *(self._answer(run, pause) for pause in pauses))
        self._witness.results[run.id] = await run.result()

    async def _answer(self, run, pause):
        await asyncio.sleep(self._random.uniform(0, 0.5))
        approve = pause.kind != "approval" or random.Random(f"{self._seed} {pause.name}").random() < 0.8
        self._witness.answered(run.id, pause, approve)
        try:
            await run.answer(pause.id, approve=approve)
        except e.RequestError:
            if run.id not in self._witness.cancelled:
                raise

    async def _cancel(self, run):
        await asyncio.sleep(self._random.uniform(0, 5))
        self._witness.cancelled.add(run.id)
        await run.cancel()
