from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer
from support.scripts import delegating_to, saying
from support.server import completion

import elenco as e
from elenco.testing import check_replay


class Order(BaseModel):
    id: str
    count: int = Field(gt=0)
    due: date


GOOD, BAD = '{"id": "a", "count": 2, "due": "2030-01-02"}', '{"id": "a", "count": 0, "due": "2030-01-02"}'
ORDER = Order(id="a", count=2, due=date(2030, 1, 2))


def mending(prompt):
    return GOOD if "count: Input should be greater than 0" in prompt.user else BAD


@pytest.mark.parametrize(
    "text", [GOOD, f"```json\n{GOOD}\n```", f"Here it is:\n```\n{GOOD}\n```\nAnything else?"]
)
async def test_an_answer_becomes_its_type(ask, text):
    assert (await ask(e.ScriptedModel(text), output_schema=Order))[0].output == ORDER


async def test_other_types_work_too(ask):
    assert (await ask(e.ScriptedModel(f"[{GOOD}]"), output_schema=list[Order]))[0].output == [ORDER]
    assert (await ask(e.ScriptedModel("0"), output_schema=int))[0].output == 0


async def test_a_repair_is_held_to_the_schema_and_is_outside_max_turns(server, ask):
    result, _ = await ask(server.model(completion(BAD), completion(GOOD)), output_schema=Order, max_turns=1)
    first, second = server.bodies
    assert result.output == ORDER and '"exclusiveMinimum":0' in first["messages"][0]["content"]
    assert "response_format" not in first and "tools" not in second
    assert second["response_format"]["json_schema"]["schema"]["required"] == ["id", "count", "due"]


async def test_repairs_are_bounded(ask):
    result, _ = await ask(e.ScriptedModel("no"), output_schema=Order, max_repairs=3)
    assert isinstance(result.error, e.InvalidOutput) and result.usage.model_calls == 4


async def test_a_typed_value_passes_between_steps_and_survives_every_restart():
    taker = e.Agent("taker", model=e.ScriptedModel(mending), output_schema=Order)
    flow = e.Workflow("w", steps=[taker, e.Step("year", lambda step: step.previous_step_content.due.year)])
    result, recoveries = await check_replay(flow, "go")
    assert (result.output, result.steps[0].content) == (2030, ORDER) and recoveries > 10


async def test_leaders_have_schemas_and_a_handoff_is_no_answer(runtime):
    team = e.Team(
        "team",
        model=delegating_to("clerk"),
        members=[saying("clerk", GOOD)],
        mode="route",
        output_schema=Order,
    )
    front = e.Agent(
        "front", model=e.ScriptedModel(e.call_tool("handoff", to_agent="team")), output_schema=int
    )
    async with runtime(e.Swarm("s", members=[front, team])) as rt:
        assert (await rt.run("go")).output == ORDER


@pytest.mark.parametrize("schema", [{"type": "object"}, object(), type("Opaque", (), {})])
def test_a_schema_must_be_a_type_that_json_can_express(schema):
    with pytest.raises(e.DefinitionError, match=r"^a: output_schema=.*Use a pydantic model"):
        e.Agent("a", model="openai:m", output_schema=schema)


class Price(BaseModel):
    cents: Annotated[float, AfterValidator(lambda units: units * 100)]
    tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]
    note: Annotated[str, PlainSerializer(len)]


async def test_validators_run_once_however_far_the_answer_travels(runtime):
    reader = e.Agent(
        "a", model=e.ScriptedModel('{"cents": 9.5, "tags": "a,b", "note": "n"}'), output_schema=Price
    )
    async with runtime(e.Workflow("w", steps=[reader])) as rt:
        price = (await rt.run("go")).output
    assert (type(price), price.cents, price.tags, price.note) == (Price, 950, ["a", "b"], "n")


async def test_a_label_needs_no_quotes(ask):
    assert (await ask(e.ScriptedModel("spam"), output_schema=Literal["spam", "ham"]))[0].output == "spam"
