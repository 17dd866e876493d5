import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from importlib import metadata

import psutil
import pytest
from cli_process import COMMAND, Shell, running
from support.gates import until

import elenco as e


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


TEAM = """
    from elenco.actors.models.chat import Message

    class Chatty(e.ScriptedModel):
        async def reply(self, prompt, attempt):
            if prompt.results:
                return await super().reply(prompt, attempt)
            attempt.write("Let me check.")
            reply = await super().reply(prompt, attempt)
            return Message("assistant", "Let me check.", reply.tool_calls)

    def lookup(order_id: str) -> str:
        print("a tool's own output")
        return "shipped"

    looks_up = Chatty(e.call_tool("lookup", order_id="o-1"), "Shipped.")
    orders = e.Agent("orders", model=looks_up, tools=[lookup])
    one = e.call_tool("delegate_task_to_member", member_id="orders", task="find o-1")
    every = e.call_tool("delegate_task_to_members", task="find o-1")
    coordinate, route, broadcast = (
        e.Team("desk", model=Chatty(call, "On its way."), members=[orders], mode=mode)
        for mode, call in [("coordinate", one), ("route", one), ("broadcast", every)]
    )
"""


@pytest.mark.parametrize(
    ("mode", "answer"), [("coordinate", "On its way."), ("route", "Shipped."), ("broadcast", "On its way.")]
)
def test_stdout_is_the_answer_once_and_progress_is_on_stderr(shell, mode, answer):
    shell.write(TEAM)
    done = shell.ask(app=f"app.py:{mode}")
    assert (done.returncode, done.stdout) == (0, f"{answer}\n")
    assert sorted(done.stderr.splitlines()) == [
        "a tool's own output",
        "desk asks orders: find o-1",
        "desk/orders calls lookup(order_id='o-1')",
    ]


def test_other_outputs_are_json_and_nothing_else_reaches_stdout(shell):
    shell.write("""
        import atexit, subprocess
        print("importing")
        atexit.register(print, "leaving")

        @e.actor
        async def root(ctx, message):
            stream = ctx.text_stream()
            stream.write("withdrawn")
            stream.discard()
            stream.close()
            subprocess.run(["echo", "a subprocess"])
            return {"said": [message, 1, None]}
    """)
    done = shell.ask("olá \x9b")
    assert json.loads(done.stdout) == {"said": ["olá \x9b", 1, None]}
    assert done.stderr.splitlines() == ["importing", "a subprocess", "leaving"]


def test_a_session_continues_in_the_given_store(shell):
    shell.write('root = e.Agent("echo", model=e.ScriptedModel(lambda prompt: prompt.text))')
    options = "--session", "ana", "--store", "sqlite:///kept.db"
    shell.ask("first", *options)
    assert shell.ask("second", *options).stdout.split() == ["first", "first", "second"]
    assert (shell.folder / "kept.db").exists()
    assert not (shell.folder / ".elenco").exists()


async def test_a_terminal_shows_text_early_and_never_as_commands(shell, gate):
    shell.write(f"""
        import asyncio, os

        @e.actor
        async def root(ctx, message):
            for piece in ("draft \\x1b", "]0;title\\x07 [red]x[/] :smile:"):
                stream = ctx.text_stream()
                stream.write(piece)
                stream.close()
            while not os.path.exists({str(gate.path)!r}):
                await asyncio.sleep(0.01)
            return "final \\x1b]0;title\\x07"
    """)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    seen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(screen, 65536))
        return text in seen

    arguments = "run", "app.py:root", "hello", "--engine", "inline"
    with shell.start(*arguments, stdout=terminal, stderr=terminal) as process:
        try:
            await until(lambda: shows(rb"draft \u001b]0;title\u0007 [red]x[/] :smile:"))
        finally:
            gate.open()
        await until(lambda: shows(rb"final \u001b]0;title\u0007") and process.poll() is not None)
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0
    assert b"\x1b]" not in seen


def test_a_failed_run_is_one_line(shell):
    shell.write("""
        @e.actor
        async def root(ctx, message):
            raise ValueError("[/bold] two\\nlines \\x1b[2J")
    """)
    done = shell.ask()
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"failed: root: ValueError: \[/bold\] two lines \\u001b\[2J.*\n", done.stderr)


async def test_a_paused_run_names_the_command_that_answers_it(shell, monkeypatch):
    shell.write("""
        @e.actor
        async def root(ctx, message):
            return (await ctx.pause("proceed")).approve
    """)
    monkeypatch.setenv("ELENCO_STORE", "sqlite:///it's  $HOME.db")
    done = shell.ask("hello", "--json")
    monkeypatch.delenv("ELENCO_STORE")
    run = json.loads(done.stdout)
    assert (done.returncode, run["status"]) == (3, "paused")
    asks, command = done.stderr.splitlines()
    assert asks == "paused: root asks proceed"

    typed = command.replace("elenco", shlex.join(COMMAND), 1)
    answered = subprocess.run(typed, shell=True, cwd=shell.folder, capture_output=True, text=True, check=True)
    assert "no runtime of the run's app has this store open" in answered.stderr

    @e.actor
    async def root(ctx, message):
        return (await ctx.pause("proceed")).approve

    async with e.Runtime(root, store=f"sqlite:///{shell.folder}/it's  $HOME.db", engine="inline") as rt:
        assert (await (await rt.attach(run["id"])).result()).output is True


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["app.py:nobody"], 2, "Its actors are: root, keyless"),
        (["app.py:keyless"], 2, "Set OPENAI_API_KEY"),
        (["app.py:root", "--store", "sqlite:///app.py/runs.db"], 1, "app.py/runs.db"),
        (["app.py:root", "--engine", "inline", "--address", "127.0.0.1:1"], 2, "needs Ray"),
    ],
)
def test_an_error_is_one_line(shell, arguments, code, said):
    shell.write("""
        root = e.Agent("root", model=e.ScriptedModel("hi"))
        keyless = e.Agent("keyless", model="openai:gpt-5-mini")
    """)
    done = shell.elenco("run", *arguments, "hello")
    assert (done.returncode, done.stdout) == (code, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ") and said in line


@pytest.mark.parametrize(
    ("engine", "number"),
    [("inline", signal.SIGHUP), pytest.param("ray", signal.SIGINT, marks=pytest.mark.ray)],
)
async def test_a_signal_cancels_the_run_and_leaves_no_process(shell, store, tally, engine, number):
    shell.write(
        f"""
        import threading

        def hang(ctx: e.Context) -> str:
            with open({str(tally.path)!r}, "a") as file:
                print(ctx.run_id, file=file)
            threading.Event().wait()
        """,
        "apps/sibling.py",
    )
    shell.write(
        """
        from sibling import hang
        root = e.Agent("root", model=e.ScriptedModel(e.call_tool("hang")), tools=[hang])
        """,
        "apps/my-app.py",
    )
    with shell.start("run", "apps/my-app.py:root", "hello", "--engine", engine, "--store", store) as process:
        try:
            await until(lambda: tally.entries or process.poll() is not None, seconds=120)
            assert process.poll() is None, process.stderr.read()
            children = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, number)  # as a terminal does
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (128 + number, "")
    assert "Traceback" not in stderr and "warning: 'hang' had begun" in stderr
    assert bool(children) == (engine == "ray")
    await until(lambda: not running(children), seconds=10)
    async with e.Runtime(e.Agent("root", model=e.ScriptedModel("hi")), store=store, engine="inline") as rt:
        assert (await (await rt.attach(tally.entries[0])).result()).status == "cancelled"


def test_sigterm_lets_the_run_finish(shell, store):
    shell.write(
        """
        import asyncio, os, signal

        async def last() -> str:
            os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.sleep(0.5)
            return "done"

        model = e.ScriptedModel(e.call_tool("last"), lambda prompt: prompt.results[0])
        root = e.Agent("root", model=model, tools=[last])
        """,
        "apps/my-app.py",
    )
    done = shell.elenco("run", "apps/my-app.py:root", "hello", "--engine", "inline", "--store", store)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, "done\n")


def test_version(shell):
    assert shell.elenco("--version").stdout == f"elenco {metadata.version('elenco')}\n"


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "elenco.cluster.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"ray", "fastapi", "aiohttp", "httpx2"}
    assert "demo" in done.stdout and "run" in done.stdout
