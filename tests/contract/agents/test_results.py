"""What tools may return, and how many may be called."""

import asyncio
import itertools
import sqlite3
import threading
from fractions import Fraction
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from support.scripts import add, calling

import elenco as e


class Table:
    def to_dict(self):
        return {"a": [1]}


async def rows():
    yield 1


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: None, "null"),
        (lambda: map(str.upper, "ab"), '["A","B"]'),
        (rows.__call__, "[1]"),
        (lambda: {"a": [1]}.items(), '[["a",[1]]]'),
        (lambda: range(2), "[0,1]"),
        (Table, '{"a":[1]}'),
        (lambda: SimpleNamespace(a=ip_address("::1")), '{"a":"::1"}'),
        (lambda: (Fraction(1, 3), 2j), '["1/3","2j"]'),
        (lambda: bytearray(b"\xff"), r"b'\xff'"),
        (lambda: sqlite3.connect(":memory:").execute("SELECT 1 AS n"), '[{"n":1}]'),
    ],
)
async def test_ordinary_values_reach_the_model(ask, make, shown):
    result, _ = await ask(calling(e.call_tool("get")), tools=[e.tool(lambda: make(), name="get")])
    assert result.output == shown


@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        lambda: {range(2): 1},
        itertools.count,
        lambda: range(10**30),
        lambda: "x" * (16 * 2**20 + 1),
    ],
)
async def test_a_value_that_cannot_be_stored_fails_its_call_once(inline, tally, make):
    def get():
        tally.add("ran")
        return make()

    async with inline(e.Agent("a", model=calling(e.call_tool("get")), tools=[get])) as rt:
        for times in (1, 2):
            assert (await rt.run("go", session_id="s")).output.startswith("Error: get failed. ")
            assert len(tally.entries) == times


async def test_calls_past_the_limit_do_not_run_but_a_final_one_does(ask):
    def finish(ctx) -> dict:
        return {"done": True}

    model = e.ScriptedModel(
        e.call_tool("add", a=1), [e.call_tool("add", a=n) for n in (2, 3)], e.call_tool("finish")
    )
    result, heard = await ask(model, tools=[add, e.tool(finish, final=True)], tool_call_limit=2)
    assert [event.data for event in heard if event.type == "tool_finished"] == [1, 2, {"done": True}]
    assert [event.data["reason"] for event in heard if event.type == "tool_refused"] == [
        "you have used all 2 tool calls. Answer with what you have."
    ]
    assert (result.output, result.usage.model_calls) == ({"done": True}, 3)


async def test_a_timeout_covers_a_lazy_result(ask):
    async def endless():
        yield await asyncio.Event().wait()

    result, _ = await ask(
        calling(e.call_tool("get")), tools=[e.tool(lambda: endless(), name="get", timeout=0.05)]
    )
    assert "took over 0.05 s" in result.output


async def test_a_final_tool_that_keeps_failing_meets_the_limit(ask, tally):
    def pay():
        tally.add("tried")
        raise ConnectionError

    await ask(e.ScriptedModel([e.call_tool("pay")] * 3), tools=[e.tool(pay, final=True)], tool_call_limit=1)
    assert len(tally.entries) == 2
