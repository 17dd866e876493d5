"""Where in a module an object is, so that a host can import the module and take its own."""

import importlib
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from elenco.actors.api.actor import Actor
from elenco.actors.errors import DefinitionError
from elenco.cluster.runtime.engines.ray.code_upload import is_users_file

# Bounds on the search. A dict with more entries than this holds data, and not clients.
MAX_DEPTH, MAX_ENTRIES, MAX_OBJECTS = 16, 2_000, 200_000
_ALWAYS_COPIED = (type(None), bool, int, float, str, bytes, list, set, frozenset, tuple, ModuleType)


class Step(NamedTuple):
    """There is no step to a position in a list: on a host, another client could be in that place."""

    kind: Literal["attribute", "key", "member"]
    name: Any

    def take(self, owner: Any) -> Any:
        if self.kind == "key":
            return owner[self.name]
        if self.kind == "member":
            return {member.name: member for member in owner.members}[self.name]
        # On a class, `getattr` would give what a decorator makes of the attribute.
        return vars(owner)[self.name] if isinstance(owner, type) else getattr(owner, self.name)

    def __str__(self) -> str:
        return f".{self.name}" if self.kind == "attribute" else f"[{self.name!r}]"


class Reference(NamedTuple):
    module: str
    steps: tuple[Step, ...]
    type_name: str

    def then(self, step: Step, found: Any) -> "Reference":
        return Reference(self.module, (*self.steps, step), type(found).__name__)


#: By `id`. It holds each object too, so that no other can take its id.
Index = dict[int, tuple[Any, Reference]]


def follow(reference: Reference) -> Any:
    found: Any = importlib.import_module(reference.module)
    with suppress(AttributeError, LookupError, TypeError):
        for step in reference.steps:
            found = step.take(found)
        if type(found).__name__ == reference.type_name:
            return found
    path = reference.module + "".join(map(str, reference.steps))
    raise DefinitionError(
        f"{path} is a {reference.type_name} in your program, but not on a host that has imported "
        f"{reference.module!r}. Create it when the module is imported, or inside the function that uses it."
    )


def by_name(definition: Any) -> Reference | None:
    """A function or a class at its own name, or under the decorators that are there."""
    found: Any = sys.modules.get(definition.__module__)
    if found is None or definition.__module__ == "__main__":
        return None
    reference = Reference(definition.__module__, (), "module")
    names = deque(getattr(definition, "__qualname__", "<none>").split("."))
    with suppress(AttributeError, KeyError):
        while len(reference.steps) < MAX_DEPTH:
            if not names and found is definition:
                return reference
            inner = "_function" if isinstance(found, Actor) else "__wrapped__"
            step = Step("attribute", names.popleft() if names else inner)
            found = step.take(found)
            reference = reference.then(step, found)
    return None


def importable_modules(packages: Collection[str]) -> list[ModuleType]:
    """The user's own modules, and those of these installed packages. Each follows those that it imports."""
    found = []
    for name, module in list(sys.modules.items()):
        names, package = getattr(module, "__dict__", {}), name.partition(".")[0]
        if package in ("__main__", "elenco", "ray") or package in sys.stdlib_module_names:
            continue
        has_file = names.get("__name__") == name and isinstance(names.get("__file__"), str)
        if has_file and (package in packages or is_users_file(Path(names["__file__"]))):
            found.append(module)
    return found


def is_being_imported(module: ModuleType) -> bool:
    return bool(getattr(module.__spec__, "_initializing", False))


def index(modules: Iterable[ModuleType]) -> Index:
    """The shortest way to each object of these modules."""
    found: Index = {}
    modules = list(modules)
    for unfinished in (False, True):  # a host cannot import the one that is opening this runtime
        pending: deque[tuple[Any, Reference]] = deque(
            (module, Reference(module.__name__, (), "module"))
            for module in modules
            if is_being_imported(module) == unfinished
        )
        while pending and len(found) < MAX_OBJECTS:
            owner, reference = pending.popleft()
            for step, part in _parts(owner, reference.module) if len(reference.steps) < MAX_DEPTH else ():
                if type(part) not in _ALWAYS_COPIED and id(part) not in found:
                    found[id(part)] = part, reference.then(step, part)
                    pending.append(found[id(part)])
    return found


def _parts(owner: Any, module: str) -> Iterator[tuple[Step, Any]]:
    """It runs none of the owner's code: a proxy or a property could connect to something."""
    kind = type(owner)
    if issubclass(kind, type) and owner.__module__ != module:
        return
    if issubclass(kind, dict) and dict.__len__(owner) <= MAX_ENTRIES:
        entries = list(dict.items(owner))
        yield from ((Step("key", key), part) for key, part in entries if isinstance(key, str | int | Enum))
    if issubclass(kind, Actor):
        yield from ((Step("member", member.name), member) for member in owner.members)
    if issubclass(kind, tuple):
        fields = zip(getattr(kind, "_fields", ()), tuple.__iter__(owner), strict=False)
        yield from ((Step("attribute", name), part) for name, part in fields)
    if kind is MethodType:
        yield Step("attribute", "__self__"), owner.__self__
        return
    for name, part in _attributes(owner).items():
        if isinstance(name, str) and not name.startswith("__"):
            yield Step("attribute", name), part


def _attributes(owner: Any) -> dict[str, Any]:
    if issubclass(type(owner), type):
        return dict(vars(owner))
    found = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(owner, "__dict__"))
    for base in type(owner).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(owner)
    return found
