import threading
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elenco as e


@e.actor(initial_state={"seed": [1]})
async def operator(ctx, operations):
    results = []
    for name, *arguments in operations:
        try:
            results.append(await getattr(ctx.state, name)(*arguments))
        except e.BadValue:
            results.append("refused")
    return results


def on_a_dict(state, name, key, operand=None):
    match name:
        case "get":
            return state.get(key, operand)
        case "set":
            state[key] = operand
        case "delete":
            state.pop(key, None)
        case "incr" if isinstance(state.get(key, 0), int) and isinstance(operand, int):
            state[key] = state.get(key, 0) + operand
            return state[key]
        case "append" if isinstance(state.get(key, []), list):
            state[key] = [*state.get(key, []), operand]
            return len(state[key])
        case _:
            return "refused"
    return None


keys = st.sampled_from(["seed", "b"])
operands = st.sampled_from([None, 0, 3, 2**70, "text", [], (1, 2)])
changes = st.tuples(st.sampled_from(["get", "set", "incr", "append"]), keys, operands)


@settings(max_examples=40)
@given(st.lists(changes | st.tuples(st.just("delete"), keys), max_size=12))
async def test_state_behaves_as_a_dict(tmp_path_factory, operations):
    expected = {"seed": [1]}
    store = f"sqlite:///{tmp_path_factory.mktemp('state')}/runs.db"
    async with e.Runtime(operator, store=store, engine="inline") as rt:
        result = await rt.run(operations, session_id="s")
        assert result.output == [on_a_dict(expected, *operation) for operation in operations]
        assert await rt.state("s") == expected


async def test_initial_state_seeds_only_a_new_session(inline):
    async with inline(operator) as rt:
        for _ in range(2):
            await rt.run([("append", "seed", 2), ("incr", "owed", Decimal("0.10"))], session_id="s")
        assert await rt.state("s") == {"seed": [1, 2, 2], "owed": Decimal("0.20")}
        assert await rt.state("unknown") == {}


class Account(pydantic.BaseModel):
    balance: int = pydantic.Field(ge=0)


class Short(Exception):
    def __init__(self, missing):
        self.missing, self.lock = missing, threading.Lock()  # so no copy of it can be stored


def overdraw(balance):
    raise Short(100 - balance)


@pytest.mark.parametrize("withdraw", [overdraw, lambda balance: Account(balance=balance - 100).balance])
async def test_a_replay_catches_the_very_exception_of_a_refused_update(inline, withdraw):
    @e.actor
    async def bank(ctx, message):
        try:
            missing = await ctx.state.update("balance", withdraw, 10)
        except Short as error:
            missing = error.missing
        except pydantic.ValidationError as error:
            missing = -error.errors()[0]["input"]
        await ctx.state.set("balance", 1_000)
        await ctx.pause("go")
        return missing

    async with inline(bank) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == 90


async def test_private_state_is_hidden_from_callers_and_goes_with_its_session(inline):
    @e.actor
    async def counter(ctx, message):
        return await ctx.private_state.incr("n")

    async with inline(counter) as rt:
        assert [(await rt.run("go", session_id=session)).output for session in "ssts"] == [1, 2, 1, 3]
        assert await rt.state("s") == {}
        await rt.delete_session("s")
        assert (await rt.run("go", session_id="s")).output == 1
