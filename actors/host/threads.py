"""Synchronous user code runs on threads, so that it never blocks a host's event loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from elenco.actors.errors import DefinitionError
from elenco.actors.host.cursor import current_cursor

MAX_THREADS = 512

P = ParamSpec("P")
T = TypeVar("T")
_waiting_threads = contextvars.ContextVar("elenco_waiting_threads", default=0)


@cache
def _pool(depth: int, waiting_threads: int) -> ThreadPoolExecutor:
    """A thread waits only for work that lies deeper, so with a pool for each depth none can starve."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="elenco-tool")


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of either kind and return its result."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    work = partial(contextvars.copy_context().run, _in_thread, partial(function, *args, **kwargs))
    cursor = current_cursor.get(None)
    pool = _pool(cursor.position.count(".") if cursor else -1, _waiting_threads.get())
    result = await asyncio.get_running_loop().run_in_executor(pool, work)
    return await result if inspect.isawaitable(result) else result


def _in_thread(work: Callable[[], T]) -> T:
    try:
        return work()
    except StopIteration as error:  # a future cannot hold one, and would never finish
        raise RuntimeError("the function raised StopIteration") from error


class _OnLoop(Protocol):
    _loop: asyncio.AbstractEventLoop


S = TypeVar("S", bound=_OnLoop)


def from_any_thread(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], Awaitable[T]]:
    """Let a plain `def` tool, which cannot await, call this method and get its result at once."""

    @wraps(method)
    def bridge(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if current_cursor.get(None) is None:
            raise DefinitionError(
                "ctx was used on a thread of your own. Use it in the tool, or in asyncio.to_thread."
            )
        work = method(self, *args, **kwargs)
        loop = asyncio._get_running_loop()
        if loop is self._loop:
            return work
        future = asyncio.run_coroutine_threadsafe(_at_callers_cursor(work), self._loop)
        return asyncio.wrap_future(future) if loop else future.result()

    return bridge


async def _at_callers_cursor(work: Awaitable[T]) -> T:
    _waiting_threads.set(_waiting_threads.get() + 1)
    cursor = current_cursor.get()
    owner, cursor.task = cursor.task, asyncio.current_task()
    try:
        return await work
    finally:
        cursor.task = owner
