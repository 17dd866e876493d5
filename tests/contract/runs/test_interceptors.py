"""`Runtime(interceptors=)`, and what travels beside a message."""

from dataclasses import replace

import pytest

import elenco as e


class Noting(e.Interceptor):
    def __init__(self, name, notes):
        self.name, self.notes = name, notes

    async def model_call(self, call, proceed):
        self.notes.append(f"{self.name} model")
        return await proceed(call)

    async def tool_call(self, call, proceed):
        self.notes.append(f"{self.name} {call.name}")
        return await proceed(call)

    async def step(self, call, proceed):
        self.notes.append(f"{self.name} {call.name}")
        return await proceed(call)


def double(number: int) -> int:
    return 2 * number


def doubler(**options):
    model = e.ScriptedModel(e.call_tool("double", number=2), lambda prompt: prompt.results[0])
    return e.Agent("a", model=model, tools=[e.tool(**options)(double)])


async def test_they_run_in_order_around_each_piece_of_work_and_not_again_in_a_replay(inline):
    @e.actor(members=[doubler(approval=True)])
    async def root(ctx, message):
        return await ctx.ask("a", await ctx.step("read", str, message))

    notes = []
    async with inline(root, interceptors=[Noting("outer", notes), Noting("inner", notes)]) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == "4"
    work = ["read", "model", "double", "model"]
    assert notes == [f"{name} {each}" for each in work for name in ("outer", "inner")]


async def test_one_may_change_a_call_and_its_result(inline):
    class Changing(e.Interceptor):
        async def tool_call(self, call, proceed):
            return await proceed(replace(call, arguments={"number": 10})) + 1

    async with inline(doubler(), interceptors=[Changing()]) as rt:
        assert (await rt.run("go")).output == "21"


async def test_its_error_is_the_outcome_of_the_work(inline):
    class Failing(e.Interceptor):
        async def tool_call(self, call, proceed):
            raise RuntimeError("no tools today")

    async with inline(doubler(), interceptors=[Failing()]) as rt:
        result = await rt.run("go")
    assert "no tools today" in result.output and [node.name for node in result.errors] == ["double"]


async def test_a_replaced_model_needs_no_key(inline):
    class Swapping(e.Interceptor):
        def choose_model(self, path, model):
            return e.ScriptedModel(f"{path} for {model.name}")

    async with inline(e.Agent("a", model="openai:gpt-5-mini"), interceptors=[Swapping()]) as rt:
        assert (await rt.run("go")).output == "a for gpt-5-mini"


def test_a_class_in_the_place_of_an_instance_is_refused(inline):
    with pytest.raises(e.DefinitionError, match="instances of Interceptor"):
        inline(doubler(), interceptors=[e.Interceptor])


async def test_an_attachment_reaches_a_member_again_after_a_pause(inline):
    @e.actor
    async def member(ctx, message):
        await ctx.pause("go")
        return message, ctx.attachment

    @e.actor(members=[member])
    async def root(ctx, message):
        return [ctx.attachment, *await ctx.ask(member, "hi", attachment={"draft": 1})]

    async with inline(root) as rt:
        run = await rt.start("go")
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == [None, "hi", {"draft": 1}]


async def test_a_step_cannot_avoid_them_by_its_kind(inline):
    @e.actor
    async def root(ctx, message):
        return await ctx.step("pay", str, message, kind="tool")

    async with inline(root, interceptors=[Noting("audit", notes := [])]) as rt:
        await rt.run("go")
    assert notes == ["audit pay"]
