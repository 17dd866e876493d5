"""Definitions travel by Ray's serialiser. They are never stored."""

import importlib
import io
import sys
from functools import lru_cache
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from ray.cloudpickle import cloudpickle

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel.actor import Actor
from elenco.actors.kernel.directory import Directory
from elenco.actors.tools.tool import Tool


class Pickling:
    def __init__(self) -> None:
        self._packed: WeakKeyDictionary[Actor, bytes] = WeakKeyDictionary()
        self.unpack = lru_cache(256)(cloudpickle.loads)

    def pack(self, actor: Actor) -> bytes:
        if actor not in self._packed:
            try:
                self._packed[actor] = _dumps(actor)
            except DefinitionError:
                raise
            except Exception as error:
                raise _blame(actor, error) from None
        return self._packed[actor]


class _Pickler(cloudpickle.Pickler):
    """Sends a function under `@tool` or `@actor` by name, like any other function of a module.

    Its name leads to the wrapper, so Ray would send it by value, with a copy of each global that it uses.
    """

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, FunctionType | type) and obj.__module__ != "__main__":
            module = sys.modules.get(obj.__module__)
            found = getattr(module, obj.__qualname__, None)
            if found is not None and cloudpickle._should_pickle_by_reference(module):
                _require_imported(module)
                for attribute, value in vars(found).items() if isinstance(found, Tool | Actor) else ():
                    if value is obj:
                        return _unwrap, (obj.__module__, obj.__qualname__, attribute)
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def _require_imported(module: Any) -> None:
    """Pickle would wait for the import to finish, and the import waits for the runtime."""
    if getattr(module.__spec__, "_initializing", False):
        raise DefinitionError(
            f"module {module.__name__!r} opens a runtime when it is imported, and hosts must import it. "
            'Move that under `if __name__ == "__main__":`.'
        )


def _unwrap(module: str, name: str, attribute: str) -> Any:
    return getattr(getattr(importlib.import_module(module), name), attribute)


def _dumps(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)  # type: ignore[no-untyped-call]
    return buffer.getvalue()


def _blame(root: Actor, error: Exception) -> DefinitionError:
    """Name the innermost part that cannot be serialised."""
    place, part = root.name, "it"
    for path, actor in reversed(Directory(root).actors.items()):
        if _fails(actor):
            # A leader's own methods are among its tools, and fail whenever any other part of it does.
            failing = (
                name
                for name, tool in getattr(actor, "tools", {}).items()
                if getattr(tool.function, "__self__", None) is not actor and _fails(tool)
            )
            place, part = path, next((f"its tool {name!r}" for name in failing), "it")
            break
    return DefinitionError(
        f"{part} cannot be sent to another process: {error}. Create locks, connections and clients "
        "inside the function, or at the top of a module that the function is imported from.",
        place=place,
    )


def _fails(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return True
    return False
