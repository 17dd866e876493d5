"""`output_schema=`: an answer is validated, and the model is asked to repair one that does not fit."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from elenco.actors.api.context import Context
from elenco.actors.errors import BadValue, DefinitionError, InvalidOutput, require_count
from elenco.actors.models.chat import as_text
from elenco.actors.tools.signature import Untitled, problems

_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    def __init__(self, place: str, kind: Any, max_repairs: int) -> None:
        require_count(place, "max_repairs", max_repairs, least=0)
        self._kind = kind
        self._max_repairs = max_repairs
        try:
            if isinstance(kind, dict | list | str):
                raise TypeError
            schema = self._adapter.json_schema(schema_generator=Untitled)
        except (PydanticUserError, TypeError):
            raise DefinitionError(
                f"output_schema={kind!r:.80} is not a type that JSON can express. Use a pydantic model.",
                place=place,
            ) from None
        #: Servers can hold a model to a schema only if it is of an object.
        self.schema = schema if schema.get("type") == "object" else None
        self.brief = f"Give your final answer as JSON alone, fitting this schema:\n{as_text(schema)}"

    async def enforce(self, ctx: Context, answer: Any, restate: Callable[[str], Awaitable[str]]) -> Any:
        for repairs in range(self._max_repairs + 1):
            try:
                return await ctx.step("validate", self._validate, answer, kind="output", effect=False)
            except BadValue as error:
                wrong = error.message
            if repairs < self._max_repairs:
                answer = await restate(f"That answer is not valid. {wrong} Give it again, as JSON alone.")
        raise InvalidOutput(
            f"its answer does not fit output_schema after {self._max_repairs} repairs. {wrong} "
            "Simplify the schema, raise max_repairs=, or use a stronger model."
        )

    def _validate(self, answer: Any) -> Any:
        try:
            if not isinstance(answer, str):  # from a final tool, or a member that was routed to
                return self._adapter.validate_python(answer, from_attributes=True)
            fenced = None if answer.lstrip().startswith(("{", "[", '"')) else _FENCED.search(answer)
            return self._adapter.validate_json(fenced[1] if fenced else answer)
        except ValidationError as error:
            if isinstance(answer, str) and error.errors()[0]["type"] == "json_invalid":
                with suppress(ValidationError):  # a schema of text, such as a Literal, needs no quotes
                    return self._adapter.validate_python(answer)
            raise BadValue(f"{problems(error, 'the answer')}.") from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._kind)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_adapter"}
