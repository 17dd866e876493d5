import asyncio
import datetime
import enum
import ipaddress
import json
import os
import subprocess
import sys
import uuid
from typing import Annotated, Literal

import aiohttp
import openai
import psutil
import pytest
from cli_process import running
from pydantic import UUID1, UUID4, BaseModel, Field
from support.gates import until

import elenco as e
from elenco.actors.models.chat import ToolSpec
from elenco.cluster.devtools.mock_model.arguments import arguments_for
from elenco.cluster.devtools.mock_model.choices import choose
from elenco.cluster.devtools.mock_model.launch import simulated_model, simulated_server
from elenco.cluster.devtools.mock_model.profile import Profile
from elenco.cluster.devtools.mock_model.rules import decide
from elenco.cluster.devtools.mock_model.server import serving


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Part(BaseModel):
    parts: list["Part"]


class Order(BaseModel):
    order_id: str
    note: str
    size: Size
    kind: Literal["gift"]
    code: Annotated[str, Field(max_length=3)]
    count: Annotated[int, Field(gt=5)]
    share: Annotated[float, Field(gt=0, lt=1)]
    urgent: bool | None
    day: datetime.date
    key: uuid.UUID
    pair: tuple[int, str]
    tags: Annotated[list[str], Field(min_length=2)]
    extra: dict[str, int]
    part: Part
    keys: tuple[UUID1, UUID4, ipaddress.IPv4Address, ipaddress.IPv6Address]
    fives: Annotated[int, Field(multiple_of=5, gt=5)]
    quarters: Annotated[float, Field(multiple_of=0.25, lt=0)]
    words: Annotated[set[Annotated[str, Field(max_length=2)]], Field(min_length=3)]
    digits: Annotated[set[Annotated[int, Field(ge=0, le=2)]], Field(min_length=3)]
    shares: Annotated[set[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=3)]
    sizes: Annotated[set[Size], Field(min_length=2)]
    ids: Annotated[set[UUID4], Field(min_length=2)]
    optional: str = "default"


def test_arguments_satisfy_their_schema():
    message = "Make ord-17 LARGE, please."
    order = Order.model_validate(arguments_for(Order.model_json_schema(), message))
    assert (order.order_id, order.note, order.size, order.optional) == (
        "ord-17",
        message,
        Size.LARGE,
        "default",
    )


def test_a_choice_follows_the_first_whole_name_in_the_message():
    assert choose(["a-1", "a-10", "b"], "ask a-10, then b") == "a-10"


def test_other_choices_spread_and_are_the_same_in_every_process():
    code = "print([choose('abc', f'question {number}') for number in range(30)])"
    command = [sys.executable, "-c", f"from {choose.__module__} import choose; {code}"]
    choices = [choose("abc", f"question {number}") for number in range(30)]
    assert subprocess.check_output(command, text=True).strip() == str(choices)
    assert set(choices) == set("abc")


def test_each_user_message_gets_one_call_and_then_an_answer():
    tools = [ToolSpec(name, "", {}) for name in ("track", "refund")]
    messages = [e.Message("user", "track it"), e.Message("tool", "[simulated] in Quito")]
    assert decide(e.Prompt(messages, tools)) == e.Message("assistant", "[simulated] in Quito")
    (call,) = decide(e.Prompt([*messages, e.Message("user", "now refund it")], tools)).tool_calls
    assert call.name == "refund"


async def test_it_plays_every_team_mode_streamed_and_not(inline):
    def lookup(order_id: str) -> str:
        return f"{order_id} shipped"

    async with simulated_model() as model:
        orders, other = e.Agent("orders", model=model, tools=[lookup]), e.Agent("other", model=model)
        everyone = e.Team("everyone", model=model, members=[orders, other], mode="broadcast")
        router = e.Team("router", model=model, members=[other, everyone], mode="route")
        async with inline(e.Team("desk", model=model, members=[router])) as rt:
            whole = await rt.run("ask everyone about o-1")
            run = await rt.start("ask everyone about o-1", stream=True)
            text = "".join([event.text async for event in run.events() if event.path == "desk"])
            streamed = await run.result()
    assert whole.output == "[simulated] orders: o-1 shipped\n\nother: Noted: ask everyone about o-1"
    assert text == streamed.output == whole.output
    assert whole.usage == streamed.usage
    assert whole.usage.model_calls == 8 and whole.usage.input_tokens and whole.usage.output_tokens


async def test_another_client_can_use_it_and_a_bad_request_is_refused():
    async with simulated_server() as url, openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
        messages = [{"role": "user", "content": [{"type": "text", "text": "hello"}]}]
        reply = await client.chat.completions.create(model="any", messages=messages)
        assert (reply.model, reply.choices[0].message.content) == ("simulated", "[simulated] Noted: hello")
        with pytest.raises(openai.BadRequestError, match="takes a Chat Completions request"):
            await client.chat.completions.create(model="any", messages="hello")


async def test_it_obeys_json_object_and_max_tokens():
    async with serving(Profile()) as url, openai.AsyncOpenAI(base_url=url, api_key="unused") as client:

        async def ask(**options):
            messages = [{"role": "user", "content": "hello"}]
            return (await client.chat.completions.create(model="any", messages=messages, **options)).choices[
                0
            ]

        typed = await ask(response_format={"type": "json_object"})
        assert json.loads(typed.message.content) == {"answer": "[simulated] Noted: hello"}
        for cut in (await ask(max_tokens=2), await ask(max_completion_tokens=2)):
            assert (cut.message.content, cut.finish_reason) == ("[simulated] Noted:", "length")


async def test_its_calls_do_not_go_to_the_users_proxy(inline, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "example.com")
    before = dict(os.environ)
    async with simulated_model() as model, inline(e.Agent("echo", model=model)) as rt:
        assert (await rt.run("hello")).output == "[simulated] Noted: hello"
    assert os.environ == before


async def test_latency_holds_a_reply_back_but_not_the_shutdown():
    async with aiohttp.ClientSession() as http:
        async with simulated_server(Profile(latency=3600)) as url:
            held = asyncio.ensure_future(http.post(f"{url}/chat/completions", json={"messages": []}))
            async with http.post(f"{url}/chat/completions", json={}) as refused:
                assert refused.status == 400
        with pytest.raises(aiohttp.ClientConnectionError):
            await held


async def test_it_ends_when_its_parent_is_killed():
    code = (
        "import asyncio\n"
        "from elenco.cluster.devtools.mock_model.launch import simulated_server\n"
        "async def main():\n"
        "    async with simulated_server() as url:\n"
        "        print(url, flush=True)\n"
        "        await asyncio.Event().wait()\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline().startswith("http://127.0.0.1:")
            (server,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    await until(lambda: not running([server]))
