"""Ways to find and do things in the console, and topologies to look at."""

import pytest
from support.scripts import relay

import elenco as e

#: Playwright's objects belong to the loop that started the browser.
in_browser = pytest.mark.asyncio(loop_scope="session")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def fact(within, name):
    return within.locator(f"dt:text-is('{name}') + dd")


def group(page, run_id):
    """A run's section of the inbox."""
    return page.get_by_role("region", name=f"Run {run_id}", exact=True)


def row(page, name):
    """An actor in the graph, or a call in the timeline."""
    return page.locator(f"[role=treeitem]:has(:is(strong, .name):text-is('{name}'))")


def confirmations(page, *accepted):
    """Accepts or dismisses the browser's next questions, in turn, and lists all that it asks."""
    asked, replies = [], iter(accepted)

    async def answer(dialog):
        asked.append(dialog.message)
        await (dialog.accept() if next(replies, False) else dialog.dismiss())

    page.on("dialog", answer)
    return asked


def answers_sent(page):
    sent = []
    page.on("request", lambda each: each.url.endswith("/answers") and sent.append(each.post_data_json))
    return sent


async def visit(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()


async def give_key(page, key):
    await page.get_by_role("dialog").get_by_label("Key").fill(key)
    async with page.expect_event("load"):
        await page.keyboard.press("Enter")


async def answer_elsewhere(http, run_id, name=None):
    """Approve a pause as a colleague would, and wait until the run ends or pauses again."""
    pauses = (await http.read(f"/v1/runs/{run_id}"))["pauses"]
    [pause_id] = [pause["id"] for pause in pauses if name in (None, pause["name"])]
    answer = {"pause_id": pause_id, "approve": True}
    (await http.post(f"/v1/runs/{run_id}/answers", json=answer)).raise_for_status()
    await http.read(f"/v1/runs/{run_id}", wait=True)


async def say(page, message):
    await page.get_by_label("Message").fill(message)
    await button(page, "Send").click()


def cashier(paid):
    """It pays whoever the message names, once a person approves."""

    @e.tool(approval=True)
    def pay(to: str) -> str:
        paid.append(to)
        return f"paid {to}"

    model = e.ScriptedModel(lambda prompt: e.call_tool("pay", to=prompt.user), relay)
    return e.Agent("cashier", model=model, tools=[pay])
