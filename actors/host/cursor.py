"""Positions in the call tree: how operations are numbered, and how a pause unwinds them."""

import asyncio
import threading
from contextvars import ContextVar, Token
from dataclasses import dataclass, field


class Suspended(BaseException):
    """Unwinds a call that waits for a person. Like cancellation, `except Exception` lets it pass."""

    def __init__(self, pauses: list[str]) -> None:
        self.pauses = pauses


@dataclass(slots=True)
class JournalCursor:
    """Numbers the operations of one sequence: a call's body, a step's body or a parallel branch.

    Once it has met a pause it can only unwind, even if the user's code swallows `Suspended`,
    as `asyncio.gather(..., return_exceptions=True)` does.
    """

    position: str
    #: What the enclosing step has used and not yet reported, or None outside a step.
    usage: dict[str, int] | None = None
    #: For a task made with plain asyncio, the cursor of the task that made it.
    parent: "JournalCursor | None" = None
    task: "asyncio.Task[object] | None" = field(default_factory=asyncio.current_task)
    #: The name of the step whose body this is, if it is one's.
    step: str = ""
    pauses: list[str] = field(default_factory=list)
    operations: int = 0
    tasks: int = 0
    streams: int = 0
    _token: "Token[JournalCursor] | None" = None

    def __enter__(self) -> "JournalCursor":
        self._token = current_cursor.set(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        assert self._token is not None
        if not (isinstance(error, GeneratorExit) and is_unwinding(error, self.task)):
            current_cursor.reset(self._token)
        if self.pauses and not isinstance(error, asyncio.CancelledError | GeneratorExit):
            raise Suspended(self.pauses) from None

    @property
    def upcoming(self) -> str:
        """The position that the next operation will take."""
        return f"{self.position}.{self.operations + 1}"

    def next(self) -> str:
        if self.pauses:
            raise Suspended(self.pauses)
        self.operations += 1
        return f"{self.position}.{self.operations}"

    def suspend(self, pauses: list[str]) -> Suspended:
        self.pauses += pauses
        return self.parent.suspend(pauses) if self.parent else Suspended(self.pauses)

    def for_new_task(self) -> "JournalCursor":
        """Tasks made with plain asyncio are numbered apart, so they cannot race their parent for a number."""
        self.tasks += 1
        return JournalCursor(f"{self.position}.t{self.tasks}", self.usage, self)

    def read_suspension(self, task: "asyncio.Task[object]") -> None:
        """For a plain task that has ended. If no one reads its `Suspended`, asyncio logs that as an error."""
        if self.pauses and not task.cancelled():
            task.exception()

    def for_new_stream(self) -> str:
        self.streams += 1
        return f"{self.position}.s{self.streams}"


def is_unwinding(error: BaseException, task: "asyncio.Task[object] | None") -> bool:
    """Whether the runtime or the interpreter is ending this task. Anything else is the user's error."""
    if isinstance(error, asyncio.CancelledError):
        return task is not None and task.cancelling() > 0
    if isinstance(error, GeneratorExit):  # A dead task's coroutine is closed from outside that task.
        return asyncio._get_running_loop() is None or asyncio.current_task() is not task
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    return isinstance(error, Suspended)


current_cursor: ContextVar[JournalCursor] = ContextVar("elenco_cursor")
