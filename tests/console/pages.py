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


def row(page, name):
    """An actor in the graph, or a call in the timeline."""
    return page.locator(f"[role=treeitem]:has(:is(strong, .name):text-is('{name}'))")


async def visit(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()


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
