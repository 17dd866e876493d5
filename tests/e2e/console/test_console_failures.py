"""Failed calls, unfinished turns and code that has changed are shown as what they are."""

from playwright.async_api import expect
from support.scripts import delegating_to, desk

import elenco as e

from .pages import button, in_browser, row

pytestmark = in_browser


async def test_a_completed_run_shows_its_failed_calls(page, served):
    def lookup(order_id: str) -> str:
        return {"known": "shipped"}[order_id]

    async with served(desk(lookup)) as http:
        await http.run("<b>x</b>", run_id="bad")
        await http.run("known", run_id="good")
        await page.goto(f"{http.url}/#run?id=bad")
        await expect(page.locator(".run-status")).to_have_text("completed")
        failed = page.get_by_role("region", name="Failed calls")
        await expect(failed.locator("p")).to_have_text(["lookup in desk/orders: KeyError: '<b>x</b>'"])
        await page.goto(f"{http.url}/#run?id=good")
        await expect(page.get_by_role("heading", name="good")).to_be_visible()
        await expect(row(page, "lookup")).to_be_visible()
        await expect(failed).to_have_count(0)


async def test_a_failure_that_callers_pass_up_is_listed_once(page, served):
    @e.actor
    async def clerk(ctx, message):
        await ctx.step("divide", lambda: 1 / 0)

    async with served(e.Team("desk", model=delegating_to("clerk"), members=[clerk])) as http:
        assert len((await http.run(run_id="job"))["errors"]) > 1
        await page.goto(f"{http.url}/#run?id=job")
        await expect(page.get_by_role("region", name="Failed calls").locator("p")).to_have_text(
            ["divide in desk/clerk: ZeroDivisionError: division by zero"]
        )


async def test_a_chat_shows_no_answer_for_a_turn_that_did_not_finish(page, served):
    @e.actor
    async def clerk(ctx, message):
        if message == "wait":
            await ctx.pause("proceed")
        if message == "fail":
            raise ValueError("out of order")
        if message == "spend":
            raise e.LimitReached("that is too much")
        return "done"

    messages = ["fail", "wait", "spend", "work"]
    async with served(clerk) as http:
        for message in messages:
            await http.run(message, run_id=message, session_id="talk")
            await http.post(f"/v1/runs/{message}/cancel")
        await page.goto(f"{http.url}/#chat?session=talk")
        await expect(page.locator(".said")).to_have_text(messages)
        await expect(page.locator(".foot .status")).to_have_text(
            ["failed", "cancelled", "limit reached", "completed"]
        )
        await expect(page.locator(".ending")).to_contain_text(
            ["out of order", "cancelled", "too much", "done"]
        )
        await expect(page.locator(".answer")).to_have_text(["done"])


async def test_a_run_whose_code_changed_is_replayed_or_failed(page, served):
    code = {"step": "first"}

    @e.actor
    async def clerk(ctx, message):
        await ctx.step(code["step"], str)
        await ctx.pause("sure", kind="approval")
        return "done"

    async with served(clerk) as http:
        runs = [await http.run(run_id=name) for name in ("kept", "lost")]
        code["step"] = "renamed"
        for run in runs:
            answer = {"pause_id": run["pauses"][0]["id"], "approve": True}
            await http.post(f"/v1/runs/{run['id']}/answers", json=answer)
            await http.read(f"/v1/runs/{run['id']}", wait=True)

        await page.goto(f"{http.url}/#run?id=lost")
        await expect(page.get_by_role("form", name="Code changed")).to_contain_text("renamed")
        await expect(page.get_by_label("Your answer").or_(button(page, "Edit"))).to_have_count(0)
        await button(page, "Fail the run").click()
        await expect(page.locator(".run-status")).to_have_text("failed")

        await page.goto(f"{http.url}/#run?id=kept")
        await expect(page.locator(".run-status")).to_have_text("paused")
        await button(page, "Replay").click()
        await expect(page.locator(".outcome")).to_have_text(["Replayed", ""])
        code["step"] = "first"
        await button(page, "Replay").last.click()
        await expect(page.locator(".run-status")).to_have_text("completed")
