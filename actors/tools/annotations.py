"""Reading one parameter's annotation: the type that it names, and any description written in it."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace, UnionType
from typing import Annotated, Any

from pydantic.fields import FieldInfo

from elenco.actors.tools.callables import enclosing_frames, innermost


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluate what is quoted or postponed, with the names that a type checker would see there."""
    inner = innermost(function)
    module = sys.modules.get(getattr(inner, "__module__", ""))
    global_names = getattr(inner, "__globals__", None) or (vars(module) if module else {})
    local_names = _local_names(inner, global_names)
    holder = SimpleNamespace(__annotations__={"it": annotation})
    while True:
        try:
            return typing.get_type_hints(holder, global_names, local_names, include_extras=True)["it"]
        except NameError as error:
            imported = _import_for_type_checking(error.name, module) if error.name not in local_names else {}
            if not imported:
                raise
            local_names.update(imported)


def description_in(annotation: Any) -> str | None:
    """From `Annotated[T, "text"]`, `Doc("text")` or `Field(description=)`, also beside `| None`."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Annotated:
        texts = [text for each in arguments[1:] if (text := _text_of(each))]
        return inspect.cleandoc(texts[-1]) if texts else description_in(arguments[0])
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        return " ".join(filter(None, map(description_in, arguments))) or None
    return None


def _text_of(metadata: Any) -> str | None:
    if isinstance(metadata, FieldInfo):
        return metadata.description
    return metadata if isinstance(metadata, str) else getattr(metadata, "documentation", None)


def _local_names(function: Any, global_names: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for frame in reversed(list(enclosing_frames(function))):
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        names |= dict(frame.f_locals) if is_function else _types_in(frame.f_locals)
    return names | _closure(function) | _types_in(_class_attributes(function, global_names))


def _closure(function: Any) -> dict[str, Any]:
    names = {}
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has not been assigned yet
                names[name] = cell.cell_contents
    return names


def _class_attributes(function: Any, global_names: dict[str, Any]) -> Mapping[str, Any]:
    """Those of the class that a method was written in."""
    names: Mapping[str, Any] = global_names
    *owners, _ = getattr(function, "__qualname__", "").split(".")
    for name in owners:
        names = vars(owner) if isinstance(owner := names.get(name), type) else {}
    return names if owners else {}


def _types_in(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A method called `list` or `date` must not hide the type of that name."""
    return {
        name: each for name, each in attributes.items() if isinstance(each, type) or typing.get_origin(each)
    }


def _import_for_type_checking(name: str | None, module: Any) -> dict[str, Any]:
    """Run the import of this one name from the module's `if TYPE_CHECKING:`, without changing the module."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError):  # typed at a prompt
        return {}
    blocks = [
        each for each in tree.body if isinstance(each, ast.If) and "TYPE_CHECKING" in ast.dump(each.test)
    ]
    names: dict[str, Any] = {}
    for statement in (statement for block in blocks for statement in block.body):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [
                alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) == name
            ]
            if statement.names:
                exec(compile(ast.Module([statement], []), module.__name__, "exec"), vars(module), names)
    return names
