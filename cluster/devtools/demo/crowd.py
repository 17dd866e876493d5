"""Many customers at the desk at once, and what came of it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from elenco.actors.client.result import Node, Result
from elenco.actors.errors import ElencoError
from elenco.cluster.devtools.demo.desk import question
from elenco.cluster.runtime.runtime import Runtime


@dataclass(frozen=True)
class Visit:
    """One session's run."""

    result: Result
    seconds: float

    @property
    def nodes(self) -> list[Node]:
        return list(self.result.tree.walk()) if self.result.tree else []

    @property
    def error(self) -> ElencoError | None:
        """A leader can answer around a member that failed. Here that counts as a failure too."""
        return self.result.error or next((node.error for node in self.nodes if node.error), None)


async def serve(runtime: Runtime, sessions: int, finished: Callable[[], None]) -> list[Visit]:
    """Start all the sessions together, and call `finished` as each one ends."""

    async def visit(customer: int) -> Visit:
        began = time.perf_counter()
        result = await runtime.run(question(customer), session_id=f"customer-{customer + 1}")
        finished()
        return Visit(result, time.perf_counter() - began)

    return await asyncio.gather(*map(visit, range(sessions)))
