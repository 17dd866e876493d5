"""Runs that sleep, wait for signals, or begin later."""

import asyncio
import gc
import time
from datetime import timedelta

import pytest
from support.clock import DAY, reaches
from support.patterns import PATTERNS
from support.scripts import relay

import elenco as e
from elenco.actors.host import replies
from elenco.actors.state import waits
from elenco.cluster.runtime.store_client import writing

pytestmark = pytest.mark.usefixtures("short_waits")


@e.actor
async def listener(ctx, count):
    return [await ctx.wait_for("paid") for _ in range(count)]


async def test_a_sleep_outlasts_its_runtime_holds_its_session_and_uses_no_seconds(inline, later, tally):
    @e.actor
    async def reminder(ctx, days):
        await ctx.step("note", tally.add, days)
        await ctx.sleep(timedelta(days=days))
        return days

    async with inline(reminder, max_runs=1) as rt:
        run = await rt.start(3, run_id="job", session_id="s", limits=e.Limits(seconds=60))
        waiting = await reaches(run, "waiting")
        assert waiting.pauses == [] and waiting.due == pytest.approx(time.time() + 3 * DAY, abs=60)
        assert (await rt.run(0)).output == 0  # it is not among the runs at work
        await rt.start(0, run_id="behind", session_id="s")
    later(2 * DAY)
    async with inline(reminder) as rt:
        run, behind = await rt.attach("job"), await rt.attach("behind")
        await asyncio.sleep(0.1)
        assert [(await each.peek()).status for each in (run, behind)] == ["waiting", "queued"]
        result = asyncio.create_task(run.result())
        later(DAY)
        assert ((await result).output, (await behind.result()).output) == (3, 0)
    assert tally.entries == ["3", "0", "0"]


async def test_a_short_sleep_needs_no_replay(inline, monkeypatch):
    monkeypatch.setattr(replies, "SHORT_WAIT_SECONDS", 20)
    begun = []

    @e.actor
    async def napper(ctx, message):
        begun.append(1)
        for seconds in (0, 0.03, 0.03):
            await ctx.sleep(seconds)

    async with inline(napper) as rt:
        result = await rt.run("go")
    assert begun == [1] and [node.seconds >= node.input for node in result.tree.children] == [True] * 3


async def test_signals_are_kept_in_order_and_an_id_counts_once_whenever_they_come(inline, store):
    async with inline(listener) as rt:
        await (first := await rt.start(1, session_id="s")).peek()
        run = await rt.start(4, session_id="s", run_id="job")
        await asyncio.gather(*(run.signal("paid", "early", id="one") for _ in range(3)))
        await run.signal("other", "never read")
        await first.signal("paid")
        await reaches(run, "waiting")
        await run.signal("paid", "awake")
        await run.signal("paid", "awake")
    async with writing(store) as queries:
        await (await queries.attach("job")).signal("paid", "no runtime", id="four")
    async with inline(listener) as rt:
        run = await rt.attach("job")
        assert (await run.result()).output == ["early", "awake", "awake", "no runtime"]
        await run.signal("paid", "again", id="four")
        with pytest.raises(e.RequestError, match="is completed, so nothing would read the signal 'paid'"):
            await run.signal("paid", "late")


async def test_a_signal_reaches_a_run_that_another_runtime_has_at_work(inline, store):
    @e.actor
    async def job(ctx, message):
        heard = asyncio.Event()

        async def listen():
            value = await ctx.wait_for("paid")
            heard.set()
            return value

        return (await ctx.gather(listen(), ctx.step("work", heard.wait)))[0]

    async with inline(job) as rt, writing(store) as other:
        run = await rt.start("go")
        await (await other.attach(run.id)).signal("paid", 5)
        assert (await run.result()).output == 5


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_a_wait_ends_on_time_while_other_work_goes_on(inline, depth):
    woke, steps = asyncio.Event(), []

    @e.actor
    async def nest(ctx, left):
        if left:
            return await ctx.ask("nest", left - 1)
        return await wait(ctx)

    async def wait(ctx):
        await ctx.sleep(0.2)
        value = await ctx.wait_for("go")
        await ctx.step("wake", set_event)
        return value

    async def set_event():
        woke.set()

    async def busy():
        steps.append(1)
        await woke.wait()

    @e.actor(members=[nest])
    async def root(ctx, message):
        return (await ctx.gather(ctx.ask(nest, depth - 1) if depth else wait(ctx), ctx.step("busy", busy)))[0]

    async with inline(root) as rt, asyncio.timeout(20):
        run = await rt.start("go")
        await asyncio.sleep(0.45)
        assert (await run.peek()).status == "running"
        await run.signal("go", 7)
        assert (await run.result()).output == 7 and steps == [1]


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_plain_tool_waits_in_every_pattern(inline, pattern):
    def await_payment(ctx: e.Context) -> str:
        return ctx.wait_for("paid")

    model = e.ScriptedModel(e.call_tool("await_payment"), relay)
    leaf = e.Agent("leaf", model=model, tools=[e.tool(await_payment, on_crash="pause")])
    async with inline(PATTERNS[pattern]("outer", leaf)) as rt:
        run = await rt.start("go")
        await reaches(run, "waiting")
        await run.signal("paid", "receipt-1")
        assert "receipt-1" in str((await run.result()).output)


async def test_a_run_that_also_asks_a_person_is_paused_and_its_timer_still_ends(inline, later, tally):
    @e.actor
    async def job(ctx, message):
        async def remind():
            await ctx.sleep(DAY)
            await ctx.step("remind", tally.add, "reminded")

        await ctx.gather(ctx.pause("check"), remind())

    async with inline(job) as rt:
        run = await rt.start("go")
        [pause] = (await run.result()).pauses
        later(DAY)
        await tally.reaches(1)
        assert (await run.result()).pauses == [pause]
        await run.answer(pause.id)
        assert (await run.result()).status == "completed"


async def test_a_wait_that_timed_out_leaves_a_late_signal_to_the_next_and_resumes_afresh(inline, later):
    @e.actor
    async def order(ctx, message):
        try:
            return await ctx.wait_for("paid", timeout=DAY)
        except e.TimedOut:
            return "late", await ctx.wait_for("paid", timeout=DAY)

    async with inline(order) as rt:
        run = await rt.start("go")
        for _ in range(2):
            due = (await reaches(run, "waiting")).due
            later(DAY)
            await until_due_changes(run, due)
        assert "no signal 'paid' came within 86400 s" in str((await run.result()).error)
        await run.resume()
        assert (await reaches(run, "waiting")).due > time.time()
        await run.signal("paid", 1)
        result = await run.result()
        assert result.output == ("late", 1)
        assert (await (await run.fork(at=result.tree.children[0].position, output=2)).result()).output == 2
        assert (await (await run.fork(at=result.tree.children[1].position, output=3)).result()).output == (
            "late",
            3,
        )


async def until_due_changes(run, due):
    async with asyncio.timeout(20):
        while (await run.peek()).due == due:
            await asyncio.sleep(0.005)


async def test_the_loser_of_a_race_takes_no_later_signal_and_loses_on_replay_too(inline):
    @e.actor
    async def race(ctx, message):
        async def wait(name):
            return name, await ctx.wait_for(name)

        done, [loser] = await asyncio.wait(
            [asyncio.create_task(wait(name)) for name in "ab"], return_when=asyncio.FIRST_COMPLETED
        )
        loser.cancel()
        await ctx.pause("replay")
        return done.pop().result(), await ctx.wait_for("a")

    async with inline(race) as rt:
        run = await rt.start("go")
        await reaches(run, "waiting")
        await run.signal("b", 1)
        [pause] = (await run.result()).pauses
        await run.signal("a", 2)
        await run.answer(pause.id)
        assert (await run.result()).output == (("b", 1), 2)


async def test_a_signal_that_the_loser_of_a_race_has_taken_is_returned_once(inline):
    @e.actor
    async def race(ctx, message):
        async def wait(name):
            return await ctx.wait_for(name)

        await ctx.pause("signals")
        winner, loser = (asyncio.create_task(wait(name)) for name in "ab")
        await winner
        loser.cancel()
        await ctx.pause("replay")
        return [await ctx.wait_for("b", timeout=0) for _ in range(2)]

    async with inline(race) as rt:
        run = await rt.start("go")
        [pause] = (await run.result()).pauses
        for name, value in (("a", 0), ("b", 1), ("b", 2)):
            await run.signal(name, value)
        await run.answer(pause.id)
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == [1, 2]


async def test_a_race_has_the_same_winner_when_both_waits_have_ended(inline):
    @e.actor
    async def race(ctx, message):
        async def wait(name):
            return await ctx.wait_for(name)

        cancelled, paid = (asyncio.create_task(wait(name)) for name in ("cancelled", "paid"))
        done, _ = await asyncio.wait([cancelled, paid], return_when=asyncio.FIRST_COMPLETED)
        outcome = await ctx.step(name := "refund" if cancelled in done else "ship", str, name)
        await asyncio.gather(cancelled, paid)
        await ctx.pause("replay")
        return outcome

    async with inline(race) as rt:
        run = await rt.start("go")
        for name in ("paid", "cancelled"):
            await reaches(run, "waiting")
            await run.signal(name)
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).output == "ship"


async def test_a_plain_task_that_unwinds_with_its_call_logs_no_error(inline, caplog):
    @e.actor
    async def race(ctx, message):
        async def wait(name):
            return await ctx.wait_for(name)

        tasks = [asyncio.create_task(wait(name)) for name in ("cancelled", "paid")]
        await asyncio.wait(tasks)

    async with inline(race) as rt:
        await reaches(await rt.start("go"), "waiting")
    gc.collect()  # asyncio reports an exception that no one has read when its task is freed
    assert "Suspended" not in caplog.text


async def test_signals_and_waits_have_bounds(inline, monkeypatch):
    monkeypatch.setattr(waits, "MAX_UNREAD_SIGNALS", 2)
    monkeypatch.setattr(waits, "MAX_OPEN_WAITS", 2)

    @e.actor
    async def job(ctx, seconds):
        await ctx.gather(*map(ctx.sleep, seconds))

    async with inline(job) as rt:
        run = await rt.start([DAY, DAY])
        await asyncio.gather(run.signal("a"), run.signal("b"))
        with pytest.raises(e.Overloaded, match="2 signals that it has not read"):
            await run.signal("c")
        assert "the most sleeps and waits" in str((await rt.run([DAY] * 3)).error)
        for bad in (-1, float("nan"), 1e12, "5"):
            assert "from 0 to ten years" in str((await rt.run([bad])).error)
        await run.cancel()
        assert (await run.result()).status == "cancelled"


# Later runs


@e.actor
async def chat(ctx, message):
    if message == "hold":
        await ctx.pause("hold")
    return ctx.user_id, [turn.input for turn in ctx.history]


async def test_a_later_run_takes_its_place_in_the_session_only_when_its_time_comes(inline, later):
    async with inline(chat) as rt:
        run = await rt.start("follow up", session_id="s", run_id="later", after=timedelta(days=3))
        await rt.start("follow up", session_id="s", run_id="later", after=5)
        await (never := await rt.start("never", session_id="s", after=DAY)).cancel()
        assert (await rt.run("hello", session_id="s", user_id="ana", on_busy="reject")).output == ("ana", [])
        held = await rt.run("hold", session_id="s")
        peeked = await run.peek()
        assert (peeked.status, peeked.input) == ("scheduled", "follow up")
        assert [each.id for each in (await rt.runs(status="scheduled")).items] == ["later"]
        with pytest.raises(e.RequestError, match="before its time had come"):
            await never.resume()
    later(3 * DAY)
    async with inline(chat) as rt:
        await reaches(run := await rt.attach("later"), "queued")
        await (await rt.attach(held.run_id)).answer(held.pauses[0].id)
        assert (await run.result()).output == ("ana", ["hello", "hold"])


async def test_later_runs_begin_once_and_in_order_however_many_runtimes_are_open(inline, later):
    async with inline(chat) as rt, inline(chat, state_shards=2):
        runs = [await rt.start(number, session_id="s", after=DAY + number) for number in (2, 0, 1)]
        later(DAY + 5)
        assert [(await run.result()).output[1] for run in runs] == [[0, 1], [], [0]]
        assert (await rt.session("s")).runs == 3


async def test_a_scheduled_run_is_not_deleted_or_pruned_by_the_way(inline):
    async with inline(chat) as rt:
        run = await rt.start("later", session_id="s", after=DAY)
        assert await rt.prune(older_than=0.000001) == 0
        with pytest.raises(e.RequestError, match=r"is scheduled\. Cancel it first"):
            await rt.delete_session("s")
        with pytest.raises(e.RequestError, match="cannot go with after="):
            await rt.start("later", after=1, on_busy="interrupt")
        await run.cancel()
        await rt.delete_session("s")


@pytest.mark.parametrize("bounded", ["actor", "parent", "step"])
async def test_a_timeout_ends_a_wait_inside_it(inline, bounded):
    async def wait(ctx):
        return await ctx.wait_for("never")

    @e.actor(timeout=0.5 if bounded == "actor" else None)
    async def waiter(ctx, message):
        return await ctx.step("wait", wait, ctx, timeout=0.5 if bounded == "step" else None)

    @e.actor(timeout=0.5 if bounded == "parent" else None)
    async def leader(ctx, message):
        return await ctx.ask(waiter, message)

    async with inline(leader) as rt:
        result = await rt.run("go")
    assert result.status == "failed"
    assert "took over 0.5 s" in str(result.error)


async def test_deleting_a_user_deletes_their_schedules_alone(inline):
    async with inline(listener) as rt:
        for tenant, user in [("acme", "ana"), ("acme", "bo"), ("other", "ana")]:
            await rt.tenant(tenant).schedule(user, "0 9 1 1 *", 0, user_id=user)
        await rt.tenant("acme").delete_user("ana")
        left = [[each.name for each in await rt.tenant(name).schedules()] for name in ("acme", "other")]
    assert left == [["bo"], ["ana"]]


@pytest.mark.parametrize("word", ["message", "content", "Bearer tool_call"])
async def test_a_secret_that_is_part_of_the_stored_format_is_refused(inline, word):
    async with inline(listener) as rt:
        with pytest.raises(e.BadValue, match="common word"):
            await rt.run(0, secrets={"token": word})
