"""State that belongs to a user or to the whole app."""

import asyncio

import pytest

import elenco as e


@e.actor
async def counting(ctx, message):
    for state in (ctx.state, ctx.user_state, ctx.app_state):
        await state.incr("n")
        await state.update("m", lambda m: m + 1, 0)
    return ctx.user_id


async def test_each_scope_counts_its_own_exactly_across_shards(runtime):
    async with runtime(counting, state_shards=2) as rt:
        await asyncio.gather(*(rt.run("go", session_id=f"s{n % 12}", user_id="ab"[n % 2]) for n in range(24)))
        totals = [await rt.state("s0"), await rt.user_state("a"), await rt.app_state()]
        assert totals == [{"n": n, "m": n} for n in (2, 12, 24)]
        assert len((await rt.sessions(user_id="a")).items) == 6


async def test_a_session_belongs_to_its_user(inline):
    async with inline(counting) as rt:
        await rt.run("go", session_id="s", run_id="job", user_id="ana")
        assert (await rt.run("go", session_id="s")).output == "ana"
        for taken in ({"session_id": "s"}, {"run_id": "job"}):
            with pytest.raises(e.RequestError, match="user's"):
                await rt.run("go", user_id="bo", **taken)


async def test_user_state_needs_a_user(inline):
    async with inline(counting) as rt:
        assert "Start it with user_id=" in str((await rt.run("go")).error)


async def test_deleting_a_user_leaves_the_others(inline):
    async with inline(counting) as rt:
        for user in ("ana", "bo"):
            await rt.run("go", session_id=user, user_id=user)
        await rt.delete_user("ana")
        assert [session.user_id for session in (await rt.sessions()).items] == ["bo"]
        assert [len(await rt.user_state(user)) for user in ("ana", "bo")] == [0, 2]
