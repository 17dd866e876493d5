"""Calling a user's function that may or may not take the context."""

import ast
import copy
import inspect
import typing
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any

from elenco.actors.api.context import Context
from elenco.actors.errors import DefinitionError
from elenco.actors.host.threads import call


def wants(parameter: inspect.Parameter, kind: type) -> bool:
    """Whether the runtime should fill this parameter with a `kind`. A bare `ctx` is the context."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return kind is Context and parameter.name == "ctx"
    return _stands_for(annotation, kind)


def _stands_for(annotation: Any, kind: type) -> bool:
    """`kind` itself, or that made optional or annotated. Text is not evaluated, so it needs no import."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            return _spells(ast.parse(annotation.strip(), mode="eval").body, kind)
        except SyntaxError:
            return False
    if typing.get_origin(annotation) in (typing.Union, UnionType, Annotated):
        first, *others = typing.get_args(annotation)
        options = [first] if typing.get_origin(annotation) is Annotated else [first, *others]
        return any(_stands_for(each, kind) for each in options)
    return annotation is kind


def _spells(node: ast.expr, kind: type) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name == kind.__name__
        case ast.Constant(value=str(text)):
            return _stands_for(text, kind)
        case ast.BinOp(left=left, right=right):
            return _spells(left, kind) or _spells(right, kind)
        case ast.Subscript(value=ast.Name(id=form) | ast.Attribute(attr=form), slice=inside):
            options = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            if form in ("Optional", "Union", "Annotated"):
                return any(_spells(each, kind) for each in (options[:1] if form == "Annotated" else options))
    return False


class Callback:
    """A user's function of one value, sync or async, which may also take the context."""

    def __init__(self, place: str, function: Callable[..., Any], takes: str) -> None:
        if not callable(function):
            raise DefinitionError(
                f"{function!r:.80} is not a function. Give one that takes {takes}.", place=place
            )
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        self.function = function
        self._context = next((parameter for parameter in parameters if wants(parameter, Context)), None)
        self._context_first = bool(parameters) and parameters[0] is self._context
        try:
            args, kwargs = self._arguments(None, None)
            inspect.signature(function).bind(*args, **kwargs)
        except (TypeError, ValueError):
            raise DefinitionError(
                f"its function must take {takes}, and may take ctx: Context.", place=place
            ) from None

    async def __call__(self, ctx: Context, value: Any) -> Any:
        # A copy, because a change made in place would be seen by later steps, but not after a replay.
        args, kwargs = self._arguments(ctx, copy.deepcopy(value))
        return await call(self.function, *args, **kwargs)

    def _arguments(self, ctx: Context | None, value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self._context_first:
            return (ctx, value), {}
        return (value,), {self._context.name: ctx} if self._context else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, ("", self.function, "")
