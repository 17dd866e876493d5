"""What lies inside a callable: partials, bound methods, decorators and objects with `__call__`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

MAX_LAYERS = 100  # a mock has a `__wrapped__` at every depth
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def layers(function: Any) -> Iterator[Any]:
    """The callable, and then each one that it passes its call to."""
    for _ in range(MAX_LAYERS):
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and _is_written_in_python(call := type(function).__call__):
            function = call
        else:
            return


def _is_written_in_python(call: Any) -> bool:
    """A decorator, such as `@tool`, may have replaced the function with an object."""
    return inspect.isfunction(call) or isinstance(call, partial) or hasattr(call, "__wrapped__")


def innermost(function: Any) -> Any:
    *_, last = layers(function)
    return last


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that a caller has yet to fill. Their annotations are as written."""
    if isinstance(function, partial):  # without any `__wrapped__`, which would hide what it binds
        function = partial(function.func, *function.args, **function.keywords)
    bound = {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}
    return [each for each in _signature(function).parameters.values() if each.name not in bound]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """A decorator that names its own parameters may supply some of the function's itself."""
    with suppress(ValueError):  # a wrapper written in C, such as `lru_cache`
        own = inspect.signature(function, follow_wrapped=False)
        if not any(each.kind in VARIADIC for each in own.parameters.values()):
            return own
    return inspect.signature(function)


def docstrings(function: Any) -> list[str]:
    """Outermost first. An object may be described by its class, by its `__call__`, or by both."""
    return [text for each in layers(function) if (text := _written_docstring(each))]


def _written_docstring(layer: Any) -> str | None:
    """Python supplies one of its own for a partial, for a dataclass and for `__call__`."""
    if getattr(layer, "__name__", "") == "__call__" and not layer.__doc__:
        return None
    text = inspect.getdoc(layer) or ""
    return None if text == inspect.getdoc(partial) or text.startswith(f"{type(layer).__name__}(") else text


def enclosing_frames(function: Any) -> Iterator[FrameType]:
    """The running functions and class bodies that this one was written in, innermost first."""
    function = innermost(function)
    name, module = getattr(function, "__qualname__", ""), getattr(function, "__module__", None)
    frame = inspect.currentframe() if "." in name else None
    while frame:
        if name.startswith(f"{frame.f_code.co_qualname}.") and frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back


def is_method_being_defined(function: Any) -> bool:
    """Whether this is in a class body, and has yet to be bound to an instance or to the class."""
    if isinstance(function, classmethod):
        return True
    frame = next(enclosing_frames(function), None)
    if not frame or frame.f_code.co_flags & inspect.CO_OPTIMIZED or not hasattr(function, "__get__"):
        return False
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")
