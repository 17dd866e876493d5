"""A step: a function whose result or error is recorded, so that it never runs again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from elenco.actors.api.actor import require_name
from elenco.actors.errors import BadValue, Declined, TimedOut
from elenco.actors.host.cursor import JournalCursor, Suspended
from elenco.actors.host.pauses import ask_a_person
from elenco.actors.protocol import values
from elenco.actors.protocol.records import Act, Record

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation

OnCrash = Literal["retry", "pause"]

_NO_DEADLINE = nullcontext()
_NOT_RUN = object()


@dataclass(slots=True)
class Step:
    """One call of `ctx.step`, which describes these fields."""

    name: str
    kind: str
    work: Callable[[], Awaitable[Any]]
    details: Any
    timeout: float | None
    on_crash: OnCrash
    effect: bool
    cost: Mapping[str, int] | None
    _result: Any = _NOT_RUN

    async def run(self, activation: "Activation") -> Any:
        perform = partial(self._perform, activation)
        ended = await activation.journal.act(Act.BEGAN, self.kind, self.name, perform)
        return ended.outcome() if self._result is _NOT_RUN else self._result

    async def _perform(self, activation: "Activation", position: str) -> Record:
        cursor = activation.cursor()
        guarded = self._ask_after_a_crash(activation, position)
        began = activation.record(
            Act.BEGAN,
            position,
            name=self.name,
            kind=self.kind,
            value=values.encode(self.details, f"the input of {self.name!r}"),
            usage=counts_of(self.cost) if self.cost else None,
            guarded=guarded,
            effect=self.effect,
        )
        charged = bool(self.cost) and activation.delivery.limits.budgeted
        try:
            await activation.begin(began, durably=self.effect or charged)
            started = time.perf_counter()
            ended = await self._execute(activation, position)
        except Suspended as suspended:
            raise cursor.suspend(suspended.pauses) from None
        finally:
            activation.steps.discard(position)
        # Flush now: until this record is stored, a crash or a cancel leaves the effect in doubt.
        activation.write(ended, urgent=self.effect or guarded)
        activation.host.observer.step_ended(activation.mailbox.name, ended, time.perf_counter() - started)
        return ended

    def _ask_after_a_crash(self, activation: "Activation", position: str) -> bool:
        """Return whether the step is guarded. Once it has been, it stays so, whatever a deploy changes."""
        journal, guarded = activation.journal, self.on_crash == "pause"
        if (earlier := journal.find(Act.BEGAN, position)) is None:
            return guarded
        pause = f"{position}.crash{earlier.attempt}"
        guarded = guarded or earlier.guarded or journal.find(Act.PAUSED, pause) is not None
        if guarded and journal.crashed_in(earlier):
            decision = ask_a_person(activation, pause, "unknown_outcome", self.name, self.details).outcome()
            if not decision.approve:
                fact = f"{self.name!r} was cut short by a crash, and may have acted."
                raise Declined(f"{fact} {decision.note}".strip())
        return guarded

    async def _execute(self, activation: "Activation", position: str) -> Record:
        usage: dict[str, int] = {}
        value, failure = values.NOTHING, None
        deadline = None if self.timeout is None else asyncio.timeout(self.timeout)
        try:
            async with deadline or _NO_DEADLINE:
                with JournalCursor(position, usage) as cursor, activation.stopwatch:
                    if self.effect or self.cost:  # it reaches outside, so a retry may find less to do
                        result = await self.work()
                    else:
                        result = await activation.journal.replay_whole(cursor, self.work())
            data = values.encode(result, what := f"the result of {self.name!r}")
            # The caller gets the result as a replay would read it.
            value, self._result = data, values.copy_of(data, what)
        except BaseException as error:
            if deadline and deadline.expired() and isinstance(error, TimeoutError):
                doubt = " It may have acted." if self.effect else ""
                error = TimedOut(f"{self.name!r} took over {self.timeout} s.{doubt}")
            failure = activation.failure(error, f"the {self.kind} {self.name!r}")
        fields = {"name": self.name, "kind": self.kind, "value": value, "fault": failure, "usage": {**usage}}
        usage.clear()
        return activation.record(Act.ENDED, position, **fields)


def counts_of(usage: Mapping[str, int]) -> dict[str, int]:
    for counter, amount in usage.items():
        if type(amount) is not int or not 0 <= amount < 2**53:
            raise BadValue(f"usage is counted in whole numbers of 0 or more, not {counter}={amount!r}.")
    return {require_name(counter): amount for counter, amount in usage.items()}
