"""Targets, which start one run and wait for its end. `arrivals` decides when."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from elenco.actors.client.result import Node, Pause, Result
from elenco.actors.errors import ElencoError, Overloaded
from elenco.cluster.devtools.loadtest.load.inputs import Inputs
from elenco.cluster.devtools.mock_model.rules import LABEL
from elenco.cluster.runtime.runtime import Runtime

#: Begins the id of every run of a load test.
RUN_PREFIX = "loadtest-"

#: Reads a run's call tree. That takes work, so it is done for a few runs, after the load.
Tree = Callable[[], Awaitable[Node | None]]


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one run of a load test ended."""

    status: Literal["completed", "failed", "timed_out", "refused"]
    error: str = ""
    first_text: float | None = None  # by `time.monotonic`
    tree: Tree | None = None  # of a run that completed


class Target(Protocol):
    """What the generator puts under load."""

    async def run(self, number: int) -> Outcome:
        """Start the run with this number, and wait for its end. Cancelling this cancels the run."""


class Runs(ABC):
    """A target that names its runs, gives each a session of its own, and cancels those that are given up."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._prefix = f"{RUN_PREFIX}{uuid.uuid4().hex[:8]}"
        self._cancelling: set[asyncio.Task[None]] = set()

    async def run(self, number: int) -> Outcome:
        id = f"{self._prefix}-{number:010}"
        try:
            return await self._run_to_end(id, self._inputs[number])
        except asyncio.CancelledError:
            self._cancelling.add(task := asyncio.create_task(self._cancel(id)))
            task.add_done_callback(self._cancelling.discard)
            raise

    async def wait_for_cancellations(self, seconds: float) -> None:
        """Wait this long at most for the runs that are being cancelled."""
        if self._cancelling:
            for task in (await asyncio.wait(self._cancelling, timeout=seconds))[1]:
                task.cancel()

    @abstractmethod
    async def _run_to_end(self, id: str, message: Any) -> Outcome: ...

    @abstractmethod
    async def _cancel(self, id: str) -> None: ...


class RuntimeTarget(Runs):
    """Starts runs on a runtime in this process. It grants approvals only if `approve` is true."""

    def __init__(self, runtime: Runtime, inputs: Inputs, *, stream: bool, approve: bool) -> None:
        super().__init__(inputs)
        self._runtime = runtime
        self._stream = stream
        self._approve = approve

    async def _run_to_end(self, id: str, message: Any) -> Outcome:
        async def tree() -> Node | None:
            return result.tree

        try:
            result, first_text = await self._start(id, message)
            while result.status == "paused":
                run = await self._runtime.attach(id)
                for pause in result.pauses:
                    value = f"{LABEL}Yes." if pause.takes == "value" else None
                    await run.answer(pause.id, approve=self._approves(pause), value=value)
                result = await run.result()
        except Overloaded:
            return Outcome("refused")
        except ElencoError as error:
            return Outcome("failed", str(error))
        if result.status == "completed":
            return Outcome("completed", first_text=first_text, tree=tree)
        return Outcome("failed", str(result.error or result.status))

    async def _start(self, id: str, message: Any) -> tuple[Result, float | None]:
        if not self._stream:
            return await self._runtime.run(message, run_id=id, session_id=id), None
        run = await self._runtime.start(message, run_id=id, session_id=id, stream=True)
        first_text = None
        async for event in run.events():
            if first_text is None and event.type == "text_delta":
                first_text = time.monotonic()
        return await run.result(), first_text

    def _approves(self, pause: Pause) -> bool:
        """Any other kind of pause may guard code that is not simulated."""
        return self._approve and pause.kind == "approval"

    async def _cancel(self, id: str) -> None:
        with suppress(ElencoError):  # it may have been refused
            await (await self._runtime.attach(id)).cancel()
