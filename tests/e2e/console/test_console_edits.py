"""Changing a tool call's arguments as it is approved."""

import pytest
from playwright.async_api import expect
from support.scripts import calling

import elenco as e

from .pages import answer_elsewhere, answers_sent, button, group, in_browser

pytestmark = in_browser

ORDER = 2**70 + 1


def refunding(paid):
    @e.tool(approval=True)
    def refund(order: int, cents: int, reason: str = "") -> str:
        paid.append((order, cents, reason))
        return "refunded"

    return e.Agent("billing", model=calling(e.call_tool("refund", order=ORDER, cents=5000)), tools=[refund])


def editor(within):
    return within.get_by_role("textbox", name="Arguments")


@pytest.mark.parametrize("view", ["inbox", "run?id=job", "chat?session=talk"])
async def test_only_what_changed_is_sent_and_long_numbers_stay_exact(page, served, view):
    paid, sent = [], answers_sent(page)
    async with served(refunding(paid)) as http:
        await http.run(run_id="job", session_id="talk")
        await page.goto(f"{http.url}/#{view}")
        await button(page, "Edit").click()
        await expect(editor(page)).to_be_focused()
        shown = await editor(page).input_value()
        await editor(page).fill(shown.replace(str(ORDER), f'{ORDER + 1}, "reason": "<b>late</b>"'))
        await button(page, "Approve").click()
        await expect(page.locator(".outcome")).to_have_text("Approved as edited")
        await expect(editor(page)).not_to_be_editable()
        await http.read("/v1/runs/job", wait=True)
    assert [each["arguments"] for each in sent] == [{"order": ORDER + 1, "reason": "<b>late</b>"}]
    assert paid == [(ORDER + 1, 5000, "<b>late</b>")]


@pytest.mark.parametrize("width", [1280, 360])
async def test_an_unfinished_or_refused_edit_approves_nothing_and_moves_nothing(page, served, width):
    paid, sent = [], answers_sent(page)
    await page.set_viewport_size({"width": width, "height": 1600})
    async with served(refunding(paid)) as http:
        for name in ("job", "next"):
            await http.run(run_id=name)
        await page.goto(f"{http.url}/#inbox")
        card = group(page, "job")
        buttons = button(card, "Approve"), button(group(page, "next"), "Approve")
        boxes = [await each.bounding_box() for each in buttons]
        await button(card, "Edit").click()
        for text, refusal in [
            (await editor(card).input_value(), "Nothing is changed"),
            ("", "not JSON"),
            (f'{{"order": {ORDER}, "cents": 10' + "\n" * 30, "not JSON"),
            ("1000", "must be a JSON object"),
            ('{"cents": 1000}', '"order" cannot be removed'),
            (f'{{"order": {ORDER}, "cents": "ten"}}', "'ten' is not of type 'integer'"),
            (f'{{"order": {ORDER}, "cents": 5000, "cent": 10}}', "There is no 'cent'"),
        ]:
            await editor(card).fill(text)
            await button(card, "Approve").click()
            await expect(card.get_by_role("alert")).to_contain_text(refusal)
            await expect(editor(card)).to_have_value(text)
            assert [await each.bounding_box() for each in buttons] == boxes
        await editor(card).fill(f'{{"cents": 1000, "order": {ORDER}}}')
        await button(card, "Approve").click()
        await expect(card.locator(".status")).to_have_text("completed")
        assert [await each.bounding_box() for each in buttons] == boxes
    assert [each["arguments"] for each in sent] == [{"cents": "ten"}, {"cent": 10}, {"cents": 1000}]
    assert paid == [(ORDER, 1000, "")]


@pytest.mark.parametrize("ending", ["discarded", "rejected", "overtaken"])
async def test_an_edit_that_is_not_sent_gives_way_to_the_original_call(page, served, ending):
    paid = []
    async with served(refunding(paid)) as http:
        await http.run(run_id="job")
        await page.goto(f"{http.url}/#inbox")
        await button(page, "Edit").click()
        await editor(page).fill(f'{{"order": {ORDER}, "cents": 1}}')
        if ending == "discarded":
            await button(page, "Discard edit").click()
            await button(page, "Approve").click()
        elif ending == "rejected":
            await button(page, "Reject").click()
        else:
            await answer_elsewhere(http, "job")
        await expect(page.locator("main .status")).to_have_text("completed")
        await expect(editor(page)).to_have_count(0)
        await expect(page.get_by_text('"cents": 5000')).to_be_visible()
    assert paid == ([] if ending == "rejected" else [(ORDER, 5000, "")])
