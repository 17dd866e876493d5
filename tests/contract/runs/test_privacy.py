"""What one script, caller or run has stays with it."""

import asyncio
import contextvars
import subprocess
import sys
from pathlib import Path

import pytest
from support.scripts import calling, saying

import elenco as e

SCRIPT = """
import asyncio, sys
import elenco as e

async def reply(prompt):
    print(prompt.text, flush=True)
    asked.set()
    await asyncio.sleep(600 * ("wait" in sys.argv))
    return "ok"

asked = asyncio.Event()
root = e.Agent("assistant", model=e.ScriptedModel(reply))

async def main():
    async with e.Runtime(root, engine="inline") as rt:
        run = await rt.start(sys.argv[1], session_id="me")
        await (asked.wait() if "wait" in sys.argv else run.result())

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_each_file_has_a_default_store_of_its_own_and_says_what_it_resumes():
    for name in ("payroll.py", "poems.py"):
        Path(name).write_text(SCRIPT)
    assert run("payroll.py", "salaries", "wait").stderr == ""

    poems = run("poems.py", "roses")
    assert poems.stdout == "roses\n" and ".elenco/assistant.db belongs to 'payroll.py'" in poems.stderr
    assert "--store sqlite:///.elenco/assistant.db" in poems.stderr
    assert run("poems.py", "violets").stderr == ""

    # Another program that imports the root shares its store.
    again = run("-c", "import asyncio, payroll; asyncio.run(payroll.main())", "bonuses")
    assert again.stdout == "salaries\nsalaries\nok\nbonuses\n"
    assert again.stderr.startswith("elenco: resuming 1 unfinished run of 'assistant' from ")


async def test_the_default_folder_and_any_new_store_are_private():
    Path(".elenco").mkdir(mode=0o755)
    for store in (None, "sqlite:///data/runs.db"):
        async with e.Runtime(saying("a"), engine="inline", store=store) as rt:
            await rt.run("A private question")
            files = [
                Path(".elenco"),
                *Path().glob("data"),
                *Path().glob("*/*.db"),
                *Path().glob("*/*.db-wal"),
            ]
            assert [file for file in files if file.stat().st_mode & 0o077] == []
    assert len(files) == 5


CUSTOMER = contextvars.ContextVar("customer", default="unset")


async def test_a_tool_sees_no_context_variable_of_the_runtimes_opener(inline):
    def whose() -> str:
        return CUSTOMER.get()

    CUSTOMER.set("opener")
    async with inline(e.Agent("a", model=calling(e.call_tool("whose")), tools=[whose])) as rt:
        assert (await rt.run("go")).output == "unset"


async def test_a_message_sees_no_context_variable_of_the_one_that_it_waited_for(inline):
    @e.actor(concurrency=1)
    async def root(ctx, message):
        before = CUSTOMER.get()
        CUSTOMER.set(message)
        await ctx.step("work", asyncio.sleep, 0.05)
        return before

    async with inline(root) as rt:
        results = await asyncio.gather(*(rt.run(name) for name in ("ana", "bo", "cy")))
    assert [result.output for result in results] == ["unset"] * 3
