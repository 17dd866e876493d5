"""A turn that fails, is cancelled or reaches a limit stays in the conversation, with what it did."""

import asyncio

import pytest
from contract.patterns.test_nesting import PATTERNS
from support.scripts import delegating_to, relay

import elenco as e
from elenco.actors.agents.transcript import checked
from elenco.actors.state import actions


class Shop:
    """A clerk that refunds unless it can see that this was done, and then meets `trouble`."""

    def __init__(self, trouble=None):
        self.trouble = trouble
        self.refunds, self.prompts, self.stuck = [], [], asyncio.Event()

    async def refund(self, order: str) -> str:
        self.refunds.append(order)
        if self.trouble == "stuck tool":
            await self._stick()
        return f"{order} refunded to card 4111"

    async def reply(self, prompt):
        self.prompts.append(prompt)
        checked(prompt.messages, "prompt")
        if not any(word in prompt.text for word in ("o1 refunded", "may have acted", "is not shown")):
            return e.call_tool("refund", order="o1")
        if self.trouble == "stuck model":
            await self._stick()
        if self.trouble:
            raise e.ModelUnavailable("answered 503.")
        return "Refunded."

    def clerk(self, **options):
        return e.Agent("clerk", model=e.ScriptedModel(self.reply), tools=[self.refund], **options)

    async def _stick(self):
        self.stuck.set()
        await asyncio.Event().wait()


def recalling(inner):
    """A root that passes on the first message, and answers any other with what its model is shown."""
    witness = e.Agent("witness", model=e.ScriptedModel(lambda prompt: prompt.text))

    @e.actor(members=[inner, witness])
    async def root(ctx, message):
        if not ctx.history:
            return await ctx.ask(inner, message)
        return (await ctx.converse(witness, message, ctx.history)).output

    return root


@pytest.mark.parametrize("ending", ["failed", "cancelled", "interrupted", "limit_reached"])
async def test_a_refund_is_not_paid_again_however_its_turn_ended(inline, ending):
    shop = Shop("stuck model" if ending in ("cancelled", "interrupted") else "503")
    limits = e.Limits(model_calls=1) if ending == "limit_reached" else None
    async with inline(shop.clerk()) as rt:
        first = await rt.start("Refund o1", session_id="s", limits=limits)
        await (shop.stuck.wait() if shop.trouble == "stuck model" else first.result())
        if ending == "cancelled":
            await first.cancel()
        shop.trouble = None
        assert (await rt.run("Well?", session_id="s", on_busy="interrupt")).output == "Refunded."
        unfinished, _ = (await rt.session("s")).turns
    assert shop.refunds == ["o1"]
    assert (unfinished.input, unfinished.output) == ("Refund o1", None)
    assert unfinished.status == ending.replace("interrupted", "cancelled")
    question, call, result, note, _ = shop.prompts[-1].messages
    assert (question.content, call.tool_calls[0].arguments) == ("Refund o1", '{"order":"o1"}')
    assert (result.role, result.content) == ("tool", "o1 refunded to card 4111")
    assert note.role == "assistant" and "did not finish" in note.content


async def test_the_turn_is_kept_on_ray_too(on_ray, tally):
    def refund(order: str) -> str:
        tally.add(order)
        return "o1 refunded"

    def reply(prompt):
        if "o1 refunded" not in prompt.text:
            return e.call_tool("refund", order="o1")
        if prompt.user == "Refund o1":
            raise e.ModelUnavailable("answered 503.")
        return "Refunded."

    async with on_ray(e.Agent("clerk", model=e.ScriptedModel(reply), tools=[refund])) as rt:
        results = [await rt.run(text, session_id="s") for text in ("Refund o1", "Well?")]
    assert ([each.status for each in results], tally.entries) == (["failed", "completed"], ["o1"])


async def test_an_open_call_is_closed_as_may_have_acted_and_the_cancel_names_it(inline):
    shop = Shop("stuck tool")
    async with inline(shop.clerk()) as rt:
        run = await rt.start("Refund o1", session_id="s")
        await shop.stuck.wait()
        await run.cancel()
        assert "'refund' had begun" in str((await run.result()).error)
        shop.trouble = None
        await rt.run("Well?", session_id="s")
    assert shop.refunds == ["o1"] and "may have acted" in shop.prompts[-1].messages[2].content


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_cancel_keeps_what_was_done_inside_every_pattern(inline, pattern):
    shop = Shop("stuck model")
    async with inline(recalling(PATTERNS[pattern]("outer", PATTERNS["tool"]("middle", shop.clerk())))) as rt:
        run = await rt.start("Refund o1", session_id="s")
        await shop.stuck.wait()
        await run.cancel()
        shown = (await rt.run("Well?", session_id="s")).output
    assert "Refund o1" in shown and shown.count("o1 refunded") == 1 and "did not finish" in shown


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_failed_members_tools_reach_its_leader_or_the_next_turn(inline, pattern):
    shop = Shop("503")
    async with inline(recalling(PATTERNS[pattern]("outer", shop.clerk()))) as rt:
        first = await rt.run("Refund o1", session_id="s")
        shown = (await rt.run("Well?", session_id="s")).output
    assert "o1 refunded" in (str(first.output) if first.status == "completed" else shown)


async def test_a_members_timeout_is_reported_with_what_it_had_done(inline):
    shop = Shop("stuck model")
    desk = e.Team("desk", model=delegating_to("clerk"), members=[shop.clerk(timeout=0.5)])
    async with inline(desk) as rt:
        report = (await rt.run("Refund o1")).output
    assert "took over 0.5 s" in report and 'clerk: refund({"order":"o1"}) -> o1 refunded' in report


async def test_a_retried_step_shows_its_agent_what_the_last_attempt_did(inline):
    shop = Shop("503")
    async with inline(e.Workflow("flow", steps=[shop.clerk()], max_retries=1, on_error="pause")) as rt:
        run = await rt.start("Refund o1")
        (pause,) = (await run.result()).pauses
        shop.trouble = None
        await run.answer(pause.id)
        assert ((await run.result()).output, shop.refunds) == ("Refunded.", ["o1"])


async def test_a_workflows_finished_functions_are_in_its_history(inline):
    def charge(step):
        return "charged 5" if not step.history else step.history

    def ship(step):
        return step.previous_step_content if step.history else 1 / 0

    async with inline(e.Workflow("flow", steps=[charge, ship], add_workflow_history_to_steps=True)) as rt:
        await rt.run("Buy", session_id="s")
        (turn,) = (await rt.run("Again", session_id="s")).output
    assert [(each.name, each.status) for each in turn.actions] == [
        ("charge", "completed"),
        ("ship", "failed"),
    ]
    assert turn.actions[0].output.content == "charged 5"


async def test_a_swarm_goes_on_with_the_member_that_failed(inline):
    shop = Shop("503")
    front = e.Agent("front", model=e.ScriptedModel(e.call_tool("handoff", to_agent="clerk")))
    async with inline(e.Swarm("desk", members=[front, shop.clerk()])) as rt:
        await rt.run("Refund o1", session_id="s")
        shop.trouble = None
        second = await rt.run("Well?", session_id="s")
    assert ([member.name for member in second.members], shop.refunds) == (["clerk"], ["o1"])


async def test_turns_keep_their_order_when_a_queued_run_ends_first(inline):
    @e.actor
    async def root(ctx, message):
        if message == "first":
            await ctx.pause("check")
        return [turn.input for turn in ctx.history]

    async with inline(root) as rt:
        first, second = [await rt.start(text, session_id="s") for text in ("first", "second")]
        (pause,) = (await first.result()).pauses
        await second.cancel()
        await first.answer(pause.id)
        assert (await first.result()).output == []
        assert (await rt.run("third", session_id="s")).output == ["first", "second"]


async def test_a_cancel_at_a_pause_says_what_was_declined_and_what_never_ran(inline):
    def pay(cents: int) -> str:
        return "paid"

    def reply(prompt):
        return prompt.text if prompt.user == "Well?" else [e.call_tool("pay", cents=n) for n in (1, 2)]

    async with inline(e.Agent("a", model=e.ScriptedModel(reply), tools=[e.tool(pay, approval=True)])) as rt:
        run = await rt.start("Pay", session_id="s")
        await run.answer((await run.result()).pauses[0].id, approve=False, note="Too much.")
        await run.result()
        await run.cancel()
        shown = (await rt.run("Well?", session_id="s")).output
    assert 'pay({"cents":1}) -> Not run: a person declined it. Too much.' in shown
    assert 'pay({"cents":2}) -> Not run: no one had approved it.' in shown


def mask(ctx, *given):
    return given[-1].replace("4111", "****")


def refuse(ctx, *given):
    if "4111" in str(given[-1]):
        raise e.Declined("No cards.")


@pytest.mark.parametrize("guard", [mask, refuse])
@pytest.mark.parametrize("moment", ["after_tool", "after_run"])
@pytest.mark.parametrize("owner", ["member", "leader"])
@pytest.mark.parametrize("trouble", ["503", "stuck model"])
async def test_a_report_shows_nothing_that_a_hook_guards(inline, guard, moment, owner, trouble):
    shop, hooks = Shop(trouble), {owner: e.Hooks(**{moment: guard})}
    shop.reply = lambda prompt, reply=shop.reply: reply(
        e.Prompt([e.Message("user", "o1 refunded" * len(prompt.own))])
    )
    desk = e.Team(
        "desk",
        model=delegating_to("clerk"),
        members=[shop.clerk(hooks=hooks.get("member", ()))],
        hooks=hooks.get("leader", ()),
    )
    async with inline(recalling(desk)) as rt:
        run = await rt.start("Refund o1", session_id="s")
        if trouble == "stuck model":
            await shop.stuck.wait()
            await run.cancel()
        await run.result()
        shown = (await rt.run("Well?", session_id="s")).output
    assert shop.refunds == ["o1"] and "4111" not in shown
    assert "refund" in shown or "delegate_task_to_member" in shown


async def test_a_result_that_its_hook_never_finished_with_is_withheld(inline):
    shop, screening = Shop(), asyncio.Event()

    async def slow(ctx, name, arguments, result):
        screening.set()
        await asyncio.Event().wait()

    async with inline(shop.clerk(hooks=e.Hooks(after_tool=slow))) as rt:
        run = await rt.start("Refund o1", session_id="s")
        await screening.wait()
        await run.cancel()
        await rt.run("Well?", session_id="s")
    assert shop.refunds == ["o1"] and "4111" not in shop.prompts[-1].text


async def test_what_hooks_rewrote_stays_rewritten(inline):
    shop = Shop("503")
    hooks = e.Hooks(
        before_run=mask, after_tool=mask, before_tool=lambda ctx, name, arguments: {"order": "o1 "}
    )
    shop.refund = e.tool(lambda order="": "o1 refunded to card 4111", name="refund")
    async with inline(shop.clerk(hooks=hooks)) as rt:
        await rt.run("Refund to 4111", session_id="s")
        shop.trouble = None
        await rt.run("Well?", session_id="s")
    question, call, result, *_ = shop.prompts[-1].messages
    assert (question.content, result.content) == ("Refund to ****", "o1 refunded to card ****")
    assert call.tool_calls[0].arguments == '{"order":"o1 "}'


async def test_an_input_that_no_hook_got_to_screen_is_left_out(inline):
    shop = Shop("stuck model")
    async with inline(shop.clerk(hooks=e.Hooks(before_run=mask))) as rt:
        await rt.start("Refund o1", session_id="s")
        await shop.stuck.wait()
        await rt.start("My card is 4111", session_id="s")
        shop.trouble = None
        await rt.run("Well?", session_id="s", on_busy="interrupt")
    assert "Refund o1" in shop.prompts[-1].text and "My card" not in shop.prompts[-1].text


@pytest.mark.parametrize("error", [e.ModelError, e.ContentFiltered, e.ModelRefused, e.ContextOverflow])
@pytest.mark.parametrize("where", ["input", "result", "history", "input before an outage"])
async def test_what_a_provider_refuses_does_not_fail_later_turns(inline, error, where):
    refusals = []

    def fetch() -> str:
        return "POISON" * 100

    def reply(prompt):
        if "outage" in prompt.user:
            raise e.ModelUnavailable("answered 503.")
        if "POISON" in prompt.text:
            refusals.append(prompt.user)
            raise error("answered 400.")
        return e.call_tool("fetch") if prompt.user == "Fetch" else prompt.text

    message = {"result": "Fetch", "history": "Hi"}.get(where, f"POISON {where}")
    history = [{"role": "user", "content": "POISON"}] if where == "history" else None
    async with inline(e.Agent("a", model=e.ScriptedModel(reply), tools=[fetch])) as rt:
        await rt.run("I am Ana", session_id="s")
        await rt.run(message, session_id="s", history=history)
        later = [await rt.run(text, session_id="s") for text in ("Second", "Third")]
    assert [each.status for each in later] == ["completed", "completed"]
    if error is not e.ContextOverflow:  # which trims the history, as for any long prompt
        assert "I am Ana" in later[1].output and "Third" not in refusals


async def test_a_refused_key_costs_no_later_turn_its_context(inline):
    def reply(prompt):
        if "Ana" in prompt.user or prompt.user == "Again":
            raise e.ModelError("answered 401.")
        return prompt.text

    async with inline(e.Agent("a", model=e.ScriptedModel(reply))) as rt:
        results = [await rt.run(text, session_id="s") for text in ("I am Ana", "Again", "Who am I?")]
    assert "I am Ana" in results[-1].output


async def test_a_given_history_is_kept_once_when_its_run_is_tried_again(inline):
    def reply(prompt):
        return prompt.text if prompt.user == "Again" else 1 / 0

    chat = [{"role": "user", "content": "I am Ana"}, {"role": "assistant", "content": "Hello"}]
    async with inline(e.Agent("a", model=e.ScriptedModel(reply))) as rt:
        for session, given in (("repeats", chat), ("relies", None)):
            await rt.run("Who am I?", session_id=session, history=chat)
            assert (await rt.run("Again", session_id=session, history=given)).output.count("I am Ana") == 1


async def test_large_results_are_left_out_before_small_ones(inline, monkeypatch):
    monkeypatch.setattr(actions, "MAX_BYTES", 1_000)

    def read(size: int) -> str:
        return "x" * size

    model = e.ScriptedModel([e.call_tool("read", size=size) for size in (5_000, 5)], relay)
    async with inline(e.Agent("a", model=model, tools=[read])) as rt:
        await rt.run("Go", session_id="s", limits=e.Limits(model_calls=1))
        (turn,) = (await rt.session("s")).turns
    assert [(each.input["size"], each.output) for each in turn.actions] == [(5_000, None), (5, "xxxxx")]


@pytest.mark.parametrize("pattern", ["supervisor", "route", "coordinate"])
async def test_a_member_is_shown_its_own_work_from_a_turn_that_failed(inline, tally, pattern):
    refund = e.tool(name="refund")(lambda: tally.add("paid") or "refunded")
    outage = [True]

    def answer():
        if outage:
            raise e.ModelUnavailable("503")
        return "done"

    def work(prompt):
        if "refunded" not in prompt.text:
            return e.call_tool("refund")
        return "done" if pattern == "supervisor" else answer()

    members = [e.Agent("b", model=e.ScriptedModel(work), tools=[refund])]
    if pattern == "supervisor":
        model = e.ScriptedModel(e.call_tool("transfer_to_b", task="go"), lambda prompt: answer())
        root = e.Supervisor("t", model=model, members=members)
    else:
        delegate = e.call_tool("delegate_task_to_member", member_id="b", task="go")
        model = e.ScriptedModel(delegate, lambda prompt: answer())
        root = e.Team("t", model=model, members=members, mode=pattern, add_team_history_to_members=True)
    async with inline(root) as rt:
        assert (await rt.run("Refund it", session_id="s")).status == "failed"
        outage.clear()
        assert (await rt.run("Refund it", session_id="s")).output == "done"
    assert tally.entries == ["paid"]


async def test_arguments_that_a_provider_refuses_do_not_fail_later_turns(inline):
    def reply(prompt):
        if any("BAD" in call.arguments for message in prompt.messages for call in message.tool_calls):
            raise e.ContentFiltered("filtered")
        return e.call_tool("search", query="BAD") if prompt.messages[-1].content == "look" else "ok"

    def search(query: str) -> str:
        return "nothing"

    async with inline(e.Agent("a", model=e.ScriptedModel(reply), tools=[search])) as rt:
        ends = [(await rt.run(message, session_id="s")).status for message in ("look", "hi", "hi")]
    assert ends == ["failed", "completed", "completed"]


@pytest.mark.parametrize("error", [ValueError, e.ModelUnavailable])
async def test_an_image_that_crashes_the_server_does_not_fail_every_later_turn(inline, error):
    def reply(prompt):
        if any(message.media for message in prompt.messages):
            raise error("cannot decode the image")
        return "ok"

    first = ["see", e.Image(b"\x89PNG\r\n\x1a\n1234", "image/png")]
    async with inline(e.Agent("a", model=e.ScriptedModel(reply))) as rt:
        ends = [(await rt.run(message, session_id="s")).status for message in (first, "a", "b", "c")]
    assert ends == ["failed", "failed", "completed", "completed"]
