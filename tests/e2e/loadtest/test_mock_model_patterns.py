"""The simulated model plays every pattern to its end, over HTTP."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import elenco as e
from elenco.cluster.devtools.mock_model.profile import Profile
from elenco.cluster.devtools.mock_model.server import serving


class Verdict(BaseModel):
    label: Literal["bug", "question"]
    score: Annotated[float, Field(ge=0, le=1)]
    ticket: Annotated[str, Field(pattern=r"^T-\d+$", examples=["T-1"])]


def lookup(order_id: str) -> str:
    return f"{order_id} shipped"


def photo() -> e.Image:
    return e.Image(b"\x89PNG\r\n\x1a\n" + bytes(16))


def patterns(model):
    """By name: a root, and how many of its three workers each run must reach."""
    a, b, c = workers = [e.Agent(name, model=model, tools=[lookup]) for name in ("ann", "bob", "cyd")]
    led = {"model": model, "members": workers}
    return {
        "coordinate": (e.Team("root", **led), 1),
        "route": (e.Team("root", mode="route", **led), 1),
        "broadcast": (e.Team("root", mode="broadcast", **led), 3),
        "tasks": (e.Team("root", mode="tasks", **led), 3),
        "supervisor": (e.Supervisor("root", **led), 1),
        "spawning": (e.Supervisor("root", model=model, spawn=workers), 1),
        "swarm": (e.Swarm("root", members=workers), 1),
        "planner": (e.Planner("root", instructions="- Note: be brief", **led), 3),
        "planner_with_own_prompt": (e.Planner("root", prompt="Plan it.", **led), 3),
        "graph": (e.Graph("root", edges=[(a, b), (a, c)]), 3),
        "workflow": (e.Workflow("root", steps=[a, e.Parallel(b, e.Loop([c], max_iterations=1))]), 3),
        "agents_as_tools": (e.Agent("root", model=model, tools=workers), 1),
        "tasks_in_a_swarm": (e.Swarm("root", members=[e.Team("inner", mode="tasks", **led), a]), 3),
    }


@pytest.fixture
async def model():
    async with serving(Profile(reply_tokens=12)) as url:
        yield e.OpenAIModel("simulated", base_url=url, api_key="")


def called(result):
    return [(node.path, node.name) for node in result.tree.walk() if node.kind == "tool"]


@pytest.mark.parametrize("name", patterns("openai:any"))
async def test_a_pattern_is_played_alike_streamed_and_not(inline, model, name):
    root, reached = patterns(model)[name]
    async with inline(root) as rt:
        for number in range(2):
            whole = await rt.run(f"Request {number}")
            streamed = await (await rt.start(f"Request {number}", stream=True)).result()
            assert "[simulated]" in str(whole.output)
            assert (streamed.output, called(streamed)) == (whole.output, called(whole))
            assert [tool for _, tool in called(whole)].count("lookup") == reached
            errors = [node.name for node in whole.tree.walk() if node.error]
            assert errors == (["run_plan"] if name == "planner_with_own_prompt" else [])


async def test_a_swarm_hands_off_once_and_the_new_member_uses_its_tool(inline, model):
    async with inline(patterns(model)["swarm"][0]) as rt:
        result = await rt.run("for cyd")
    assert called(result) == [("root/ann", "handoff"), ("root/cyd", "lookup")]


async def test_a_delegating_graph_with_a_cycle_ends(inline, model):
    a, b, c = (e.Agent(name, model=model) for name in ("ann", "bob", "cyd"))
    async with inline(e.Graph("root", edges=[(a, b), (b, a), (b, c)], mode="delegate")) as rt:
        results = [await rt.run(f"Request {number}") for number in range(8)]
    routes = {tuple(tool for _, tool in called(result)) for result in results}
    assert routes == {("bob", "cyd"), ("bob", "ann")}
    assert {result.status for result in results} == {"completed"}


@pytest.mark.parametrize("mode", [None, "coordinate", "route", "tasks"])
@pytest.mark.parametrize(("schema", "kind"), [(Verdict, Verdict), (list[int], list)])
async def test_an_answer_fits_output_schema(inline, model, mode, schema, kind):
    options = {"model": model, "output_schema": schema}
    worker = e.Agent("worker", model=model)
    root = e.Team("root", mode=mode, members=[worker], **options) if mode else e.Agent("root", **options)
    async with inline(root) as rt:
        assert isinstance((await rt.run("classify")).output, kind)


@pytest.mark.parametrize(("choice", "tools"), [("none", []), ("required", ["lookup"]), ("photo", ["photo"])])
async def test_tool_choice_is_obeyed(inline, model, choice, tools):
    async with inline(e.Agent("root", model=model, tools=[lookup, photo], tool_choice=choice)) as rt:
        result = await rt.run("lookup o-1")
    assert (result.status, [tool for _, tool in called(result)]) == ("completed", tools)


async def test_memory_is_only_added_to(inline, model):
    async with inline(e.Agent("root", model=model, memory=True)) as rt:
        result = await rt.run("forget it")
    assert called(result) == [("root", "remember")]
