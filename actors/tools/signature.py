"""A function's arguments as a JSON schema for models, and as a validator for what they send."""

import inspect
import typing
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from elenco.actors.api.callbacks import wants
from elenco.actors.errors import BadValue, DefinitionError
from elenco.actors.tools import annotations, callables

_EMPTY = inspect.Parameter.empty


class Signature:
    """`provided` lists the types that the runtime passes in. The model never sees those parameters."""

    def __init__(self, name: str, function: Callable[..., Any], provided: Collection[type]) -> None:
        self._name = name
        docs = [docstring_parser.parse(text) for text in callables.docstrings(function)]
        summaries = ("\n\n".join(filter(None, (doc.short_description, doc.long_description))) for doc in docs)
        self.description = next(filter(None, summaries), "")
        self.provided: dict[str, type] = {}
        self.positional: list[str] = []
        self._arguments: dict[str, tuple[Any, Any, str | None]] = {}
        described = {each.arg_name: each.description for doc in reversed(docs) for each in doc.params}
        for written in self._parameters(function):
            parameter = self._resolved(written, function, provided)
            if parameter.kind == parameter.POSITIONAL_ONLY:
                self.positional.append(parameter.name)
            if kind := next((kind for kind in provided if wants(parameter, kind)), None):
                self.provided[parameter.name] = kind
            else:
                annotation = self._type_of(parameter, function)
                default = ... if parameter.default is _EMPTY else parameter.default
                description = annotations.description_in(annotation) or described.get(parameter.name)
                self._arguments[parameter.name] = annotation, default, description
        try:
            self.schema = self._model.model_json_schema(schema_generator=Untitled)
        except PydanticUserError as error:
            raise DefinitionError(
                f"tool {name!r} has a parameter that JSON cannot express. Use plain types, dataclasses or "
                f"pydantic models. {error.message.split('. ')[0]}."
            ) from None
        self.schema.pop("title", None)

    def parse(self, arguments: str) -> dict[str, Any]:
        try:
            parsed = self._model.model_validate_json(arguments)
        except ValidationError as error:
            wrong = problems(error, "arguments")
            raise BadValue(f"{self._name} did not run. Correct the arguments. {wrong}") from None
        return dict(zip(self._arguments, vars(parsed).values(), strict=True))

    @cached_property
    def _model(self) -> type[BaseModel]:
        # Aliases let a parameter be called `schema`, `json` or `_id`, which pydantic keeps for itself.
        fields: dict[str, Any] = {}
        for number, (name, (annotation, default, description)) in enumerate(self._arguments.items()):
            described: dict[str, Any] = {"description": description} if description else {}
            fields[f"argument {number}"] = (
                typing.Annotated[annotation, Field(alias=name, **described)],
                default,
            )
        return create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields)

    def _parameters(self, function: Callable[..., Any]) -> list[inspect.Parameter]:
        try:
            parameters = callables.open_parameters(function)
        except (NameError, ValueError) as error:
            raise DefinitionError(
                f"cannot read the signature of tool {self._name!r}: {error}. "
                "Call it from a Python function with typed parameters, and make that the tool."
            ) from None
        for parameter in parameters:
            if parameter.kind in callables.VARIADIC:
                raise DefinitionError(
                    f"tool {self._name!r} takes {parameter}. Name each parameter instead, "
                    "or use functools.wraps if this is a decorator's wrapper."
                )
        return parameters

    def _resolved(
        self, parameter: inspect.Parameter, function: Callable[..., Any], provided: Collection[type]
    ) -> inspect.Parameter:
        if parameter.annotation is _EMPTY:
            return parameter
        try:
            return parameter.replace(annotation=annotations.resolve(parameter.annotation, function))
        except Exception as error:  # an annotation is any expression, and may need an import
            if any(wants(parameter, kind) for kind in provided):
                return parameter
            raise DefinitionError(
                f"cannot find the type of parameter {parameter.name!r} of tool {self._name!r}: {error}. "
                "Define or import that type at the top level of the module, above the function."
            ) from None

    def _type_of(self, parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
        """Without a type, a model guesses: it sends "5", and `2 * amount` is "55"."""
        if parameter.annotation is not _EMPTY:
            return parameter.annotation
        if type(parameter.default) in (bool, int, float, str):
            return type(parameter.default)
        name = parameter.name
        if name in ("self", "cls"):
            remedy = "Take the method from an instance, and not from its class."
        elif getattr(callables.innermost(function), "__name__", "") == "<lambda>":
            remedy = (
                f"A lambda cannot have one, so write `def {self._name}({name}: str)`, with its real type."
            )
        else:
            remedy = f"Write it, as in `{name}: str`, or `{name}: Any` to accept any JSON."
        raise DefinitionError(f"parameter {name!r} of tool {self._name!r} has no type. {remedy}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}


def problems(error: ValidationError, whole: str) -> str:
    """What is wrong, for a model to read."""
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or whole}: {e['msg']}" for e in error.errors()[:10])


class Untitled(GenerateJsonSchema):
    """Titles repeat the names, and every token of a schema is paid for in every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
