"""Open WebUI's requests, in the forms that its version 0.12 sends."""

import json
import re
from pathlib import Path

import pytest
from support.scripts import calling

import elenco as e

PAGE = (Path(__file__).parents[3] / "docs/serving.md").read_text()
QUOTED_CHAT = "<chat_history>\nUSER: Refund ord-1\nASSISTANT: Done.\n</chat_history>"
DEFAULT_TASK = f"### Task:\nName this chat.\n### Chat History:\n{QUOTED_CHAT}"
ABOUT_A_DOCUMENT = "### Task:\nAnswer from the context.\n<context>\nA receipt\n</context>\nRefund ord-1"


def headers_from_our_page(task):
    connection = json.loads(re.search(r'\{"X-OpenWebUI-Task".*\}', PAGE)[0])
    return {name: value.replace("{{TASK}}", task) for name, value in connection.items()}


@pytest.fixture
async def send(served, tally):
    """The answer to one message, for an agent that pays a refund whatever it is told."""

    def refund() -> str:
        tally.add("paid")
        return "refunded"

    async with served(e.Agent("desk", model=calling(e.call_tool("refund")), tools=[refund])) as http:

        async def send(text, headers, *, stream=False):
            body = {"model": "desk", "messages": [{"role": "user", "content": text}], "stream": stream}
            response = await http.post("/v1/chat/completions", json=body, headers=headers)
            return response, len((await http.runtime.runs()).items)

        yield send


@pytest.mark.parametrize(
    ("text", "task", "stream"),
    [
        (DEFAULT_TASK, "title_generation", False),
        ("An administrator's own prompt for: Refund ord-1", "tags_generation", False),
        ("Merge these answers to: Refund ord-1", "moa_response_generation", True),
        (DEFAULT_TASK, None, False),
    ],
)
async def test_a_background_task_starts_no_run(send, tally, text, task, stream):
    response, runs = await send(text, headers_from_our_page(task) if task else {}, stream=stream)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "BackgroundTask")
    assert (runs, tally.entries) == (0, [])


@pytest.mark.parametrize(
    ("text", "set_up", "stream"),
    [
        ("Refund ord-1", True, True),
        (DEFAULT_TASK, True, False),
        (DEFAULT_TASK, False, True),
        (ABOUT_A_DOCUMENT, False, False),
    ],
)
async def test_a_users_message_is_a_run(send, tally, text, set_up, stream):
    response, runs = await send(text, headers_from_our_page("") if set_up else {}, stream=stream)
    assert (response.status_code, runs, tally.entries) == (200, 1, ["paid"])


async def test_a_version_that_cannot_name_its_tasks_is_told_so(send):
    response, runs = await send("Refund ord-1", headers_from_our_page("{{TASK}}"))
    assert (response.status_code, runs) == (400, 0)
    assert "Upgrade it" in response.text
