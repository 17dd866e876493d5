"""Nothing that was shown, typed or sent under one key outlasts it."""

import asyncio
from contextlib import suppress

import pytest
from playwright.async_api import Error, expect

from elenco.cluster.serving.gateway.auth import Authenticator

from .pages import button, cashier, give_key, in_browser, say, visit

pytestmark = in_browser

KEYS = "old:key-1,new:key-2"


async def start_both_tenants_runs(http):
    """They have the same ids, as they would if each came from an order's number."""
    for key, payee in (("key-1", "olga"), ("key-2", "nina")):
        http.headers["Authorization"] = f"Bearer {key}"
        await http.run(payee, run_id="job", session_id="talk")


def revoke_the_old_key(http):
    http.gateway.access = Authenticator.of("new:key-2", "127.0.0.1")


@pytest.mark.parametrize("view", ["inbox", "run?id=job", "chat?session=talk"])
async def test_an_answer_that_the_old_key_could_not_send_is_not_sent_with_the_new(page, served, view):
    async def revoke_first(route):
        revoke_the_old_key(http)
        await route.continue_()

    paid = []
    async with served(cashier(paid), keys=KEYS) as http:
        await start_both_tenants_runs(http)
        await page.goto(f"{http.url}/#{view}")
        await give_key(page, "key-1")
        await page.route("**/answers", revoke_first)
        await button(page, "Approve").click()
        await expect(page.get_by_role("dialog")).to_be_visible()
        await expect(page.locator("main")).to_be_empty()
        await expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox")

        await give_key(page, "key-2")
        assert "job" not in page.url and "talk" not in page.url
        await visit(page, "Inbox")
        await expect(page.locator(".pause .value")).to_have_text(['{ "to": "nina" }'])
        assert ((await http.read("/v1/runs/job"))["status"], paid) == ("paused", [])


async def test_a_message_and_a_draft_do_not_pass_to_the_new_tenant(page, served):
    async with served(cashier([]), keys=KEYS) as http:
        await page.goto(f"{http.url}/#chat?session=talk")
        await give_key(page, "key-1")
        await page.route("**/v1/runs", lambda route: route.abort())  # the page keeps trying to send it
        await say(page, "olga")
        await page.get_by_label("Message").fill("a draft about olga")
        revoke_the_old_key(http)
        await expect(page.get_by_role("dialog")).to_be_visible()
        await page.unroute_all()

        await give_key(page, "key-2")
        await expect(page.get_by_role("heading", name="Say something")).to_be_visible()
        await expect(page.get_by_label("Message")).to_have_value("")
        await say(page, "nina")
        await expect(button(page, "Approve")).to_be_visible()
        http.headers["Authorization"] = "Bearer key-2"
        [run] = (await http.read("/v1/runs"))["items"]
        assert run["session_id"] != "talk"


async def test_a_reply_in_flight_when_the_key_changes_is_never_shown(page, served):
    fetched, may_arrive, arrived = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def delay(route):
        response = await route.fetch()
        fetched.set()
        await may_arrive.wait()
        with suppress(Error):  # the page has given the request up
            await route.fulfill(response=response)
        arrived.set()

    async with served(cashier([]), keys=KEYS) as http:
        await start_both_tenants_runs(http)
        await page.goto(f"{http.url}/#inbox")
        await page.route("**/v1/runs/job?*", delay, times=1)
        await give_key(page, "key-1")
        await fetched.wait()
        revoke_the_old_key(http)
        await give_key(page, "key-2")
        may_arrive.set()
        await arrived.wait()
        await expect(page.locator(".pause .value")).to_have_text(['{ "to": "nina" }'])


async def test_a_bookmark_outlasts_a_mistyped_key(page, served):
    async with served(cashier([]), keys=KEYS) as http:
        await start_both_tenants_runs(http)
        await page.goto(f"{http.url}/#run?id=job")
        await give_key(page, "wrong")
        await give_key(page, "key-1")
        await expect(page.locator(".pause .value")).to_contain_text("olga")
