import functools
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import elenco as e
from elenco.actors.tools.tool import Tool


class Address(BaseModel):
    city: str


@dataclass
class Parcel:
    kilos: float


def ship(
    ctx: e.Context,
    to: Address,
    parcel: Parcel,
    on: date,
    speed: Literal["slow", "fast"] = "slow",
    copies: Annotated[int, Field(ge=1, description="How many")] = 1,
):
    """Ship a parcel.

    Args:
        to: Where it goes.
    """


def test_the_schema_comes_from_the_signature_and_the_docstring():
    spec = Tool(ship).spec
    properties = spec.parameters["properties"]
    assert (spec.name, spec.description) == ("ship", "Ship a parcel.")
    assert list(properties) == ["to", "parcel", "on", "speed", "copies"]
    assert spec.parameters["required"] == ["to", "parcel", "on"]
    assert properties["to"]["description"] == "Where it goes."
    assert properties["copies"] == {"type": "integer", "minimum": 1, "default": 1, "description": "How many"}


def test_arguments_arrive_as_their_types():
    parsed = Tool(ship).parse('{"to": {"city": "Rome"}, "parcel": {"kilos": "2"}, "on": "2030-01-02"}')
    assert list(parsed.values()) == [Address(city="Rome"), Parcel(2.0), date(2030, 1, 2), "slow", 1]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"to": {}}', "to.city: Field required"),
        ('{"ctx": 1}', "ctx: Extra"),
        ("{", "Invalid JSON"),
        ("[]", "object"),
    ],
)
def test_bad_arguments_are_explained(arguments, problem):
    with pytest.raises(e.BadValue, match=problem):
        Tool(ship).parse(arguments)


async def test_every_kind_of_callable_and_parameter_name_works():
    def awkward(schema: int, /, _id: int, *, model_config: "int" = Field(3, description="Odd")):  # noqa: B008
        return schema, _id, model_config

    class Shop:
        async def __call__(self, n: int):
            return n

        def count(self, n: int):
            return n

    def search(key: str, n: int):
        return key, n

    cases = [
        (awkward, '{"schema": 1, "_id": 2}', (1, 2, 3)),
        (Shop(), '{"n": 1}', 1),
        (Shop().count, '{"n": 1}', 1),
        (functools.partial(search, key="secret"), '{"n": 1}', ("secret", 1)),
    ]
    for function, arguments, result in cases:
        tool = Tool(function)
        assert await tool.invoke({}, tool.parse(arguments)) == result
        assert "secret" not in str(tool.spec)


def test_a_decorated_function_can_still_be_called():
    @e.tool(description="Twice")
    def double(n: int):
        return 2 * n

    assert (double(4), double.spec.description) == (8, "Twice")


def variadic(*names): ...
def opaque(connection: functools.partial): ...
def unresolved(order: "Missing"): ...  # noqa: F821
def lazy():
    yield


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([lambda: 1], "a lambda has no name"),
        (["lookup"], "'lookup' is not a tool"),
        (ship, "tools must be a list"),
        ([ship, ship], "2 tools are named 'ship'"),
        ([variadic], r"takes \*names"),
        ([opaque], "JSON cannot express"),
        ([unresolved], "'Missing' is not defined"),
        ([lazy], "yields"),
    ],
)
def test_a_bad_tool_is_refused_at_construction(tools, message):
    with pytest.raises(e.DefinitionError, match=f"^clerk: .*{message}"):
        e.Agent("clerk", model="openai:any", tools=tools)
