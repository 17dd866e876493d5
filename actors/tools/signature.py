"""A function's arguments as a JSON schema for models, and as a validator for what they send."""

import inspect
import typing
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from elenco.actors.errors import BadValue, DefinitionError
from elenco.actors.kernel.callbacks import wants

_EMPTY = inspect.Parameter.empty


class Signature:
    """`provided` lists the types that the runtime passes in. The model never sees those parameters."""

    def __init__(self, name: str, function: Callable[..., Any], provided: Collection[type]) -> None:
        self._name = name
        inner = function.func if isinstance(function, partial) else function
        doc = docstring_parser.parse(inspect.getdoc(inner) or "")
        self.description = "\n\n".join(filter(None, (doc.short_description, doc.long_description)))
        self.provided: dict[str, type] = {}
        self.positional: list[str] = []
        self._arguments: dict[str, tuple[Any, Any, str | None]] = {}
        described = {parameter.arg_name: parameter.description for parameter in doc.params}
        for parameter in self._parameters(function):
            if parameter.kind == parameter.POSITIONAL_ONLY:
                self.positional.append(parameter.name)
            if kind := next((kind for kind in provided if wants(parameter, kind)), None):
                self.provided[parameter.name] = kind
            else:
                annotation = Any if parameter.annotation is _EMPTY else parameter.annotation
                default = ... if parameter.default is _EMPTY else parameter.default
                self._arguments[parameter.name] = annotation, default, described.get(parameter.name)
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
            parameters = inspect.signature(function, eval_str=True).parameters.values()
        except (NameError, AttributeError, ValueError) as error:
            raise DefinitionError(
                f"cannot read the signature of tool {self._name!r}: {error}. "
                "Use a Python function whose types are defined at the top of its module."
            ) from None
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise DefinitionError(f"tool {self._name!r} takes {parameter}. Name each parameter instead.")
        bound = function.keywords if isinstance(function, partial) else {}
        return [parameter for parameter in parameters if parameter.name not in bound]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}


def problems(error: ValidationError, whole: str) -> str:
    """What is wrong, for a model to read."""
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or whole}: {e['msg']}" for e in error.errors()[:10])


class Untitled(GenerateJsonSchema):
    """Titles repeat the names, and every token of a schema is paid for in every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
