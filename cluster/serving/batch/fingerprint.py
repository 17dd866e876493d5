"""A hash of what decides an app's answers, so that a job can tell when its app has changed.

It is the same in every process and in every folder. So it leaves out what a program computes as it loads,
such as a client or the time, unless that is a setting of an actor or a model, or is bound to a function.
"""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from elenco.actors.api.actor import Actor
from elenco.actors.models.model import Model

#: Attributes that say where and how fast the work is done, and with whose keys. None changes an answer.
_INCIDENTAL = {
    *("identity", "defining_file", "__module__", "needs_whole_history", "hosting"),
    *("_api_key", "_base_url", "_headers", "headers", "env"),
    *("timeout", "deadline", "max_retries", "prices"),
    *("max_concurrency", "requests_per_minute", "tokens_per_minute"),
}
_SCALARS = str | bytes | int | float | None


def fingerprint(root: Actor) -> str:
    """Hash the topology's settings, the code of its functions, and that of the functions that they call."""
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, object]] = {}  # holds each value, so that its id is not used again
    pending: list[object] = [root]
    while pending:
        if isinstance(value := pending.pop(), _SCALARS):
            label = repr(value)
        elif id(value) in seen:
            label = f"value {seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple | frozenset):  # the compiler shares equal ones as it likes
                seen[id(value)] = len(seen), value
            pending += (parts := list(_parts(value)))
            label = f"{type(value).__name__} of {len(parts)}"
        digest.update(f"{label}\n".encode())
    return digest.hexdigest()[:12]


def _parts(value: Any) -> Iterator[object]:
    match value:
        case list() | tuple():
            yield from value
        case set() | frozenset():
            yield from sorted(repr(each) for each in value if isinstance(each, _SCALARS))
        case dict():
            yield from value.items()
        case partial():
            yield from (value.func, value.args, value.keywords)
        case MethodType():
            yield from (value.__func__, value.__self__)
        case FunctionType():
            yield from _function_parts(value)
        case CodeType():  # without line numbers, so that comments and blank lines do not count
            yield from (value.co_code, value.co_consts, value.co_names)
        case type():
            yield value.__name__
            for base in filter(_is_users, value.__mro__):
                members = (getattr(each, "__func__", each) for each in vars(base).values())
                yield from (each for each in members if isinstance(each, FunctionType))
        case _:
            yield type(value)
            own = getattr(value, "__dict__", {})
            if isinstance(value, Actor | Model) or _package(type(value)) == "elenco":
                yield from (each for each in own.items() if each[0] not in _INCIDENTAL)
            else:
                yield own.get("__wrapped__")


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__name__, vars(function).get("__wrapped__"))
    if _package(function) != "elenco":
        yield function.__code__
    if _is_users(function):
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from _globals_read(function.__globals__, sorted(set(_names(function.__code__))))
    if _is_users(function) or _package(function) == "elenco":
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _globals_read(scope: Mapping[str, Any], names: list[str], *, nested: bool = False) -> Iterator[object]:
    """A variable counts as it is written, since its value may be a key or the time."""
    for name in (name for name in names if name in scope):
        if callable(value := scope[name]) or isinstance(value, Actor | Model):
            yield value
        elif not isinstance(value, ModuleType):
            yield _assignments(scope.get("__name__", "")).get(name)
            yield type(value) if _is_users(type(value)) else None
        elif _is_users(value) and not nested:
            yield from _globals_read(vars(value), names, nested=True)


@cache
def _assignments(module: str) -> dict[str, str]:
    """For each variable of a module, the statements at its top level that set it."""
    found: dict[str, str] = {}
    with suppress(KeyError, OSError, TypeError, SyntaxError):  # it has no source that we can read
        for statement in ast.parse(inspect.getsource(sys.modules[module])).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        found[node.id] = found.get(node.id, "") + ast.unparse(statement)
    return found


def _package(value: Any) -> str:
    return _module_name(value).partition(".")[0]


def _module_name(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__)


def _is_users(value: Any) -> bool:
    """Whether a function, class or module is from the user's own files, and not from a library."""
    file = getattr(sys.modules.get(_module_name(value)), "__file__", None) or ""
    installed = "site-packages" in file or "dist-packages" in file
    return not installed and _package(value) not in {"elenco", *sys.stdlib_module_names}
