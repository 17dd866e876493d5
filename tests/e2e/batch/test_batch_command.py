import json
import re
import resource
import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from e2e.cli.cli_process import Shell
from support.gates import until

ROOT = Path(__file__).parents[3]
APP = """
    import asyncio
    from pathlib import Path

    async def work(message):
        with open("started", "a") as file:
            file.write(message + "\\n")
        while message == "held" and not Path("gate").exists():
            await asyncio.sleep(0.01)
        return message.upper()

    talker = e.Agent("talker", model=e.ScriptedModel("hi"))

    @e.actor(members=[talker])
    async def root(ctx, message):
        if message == "pause":
            await ctx.pause("sure")
        while message == "endless":
            await ctx.ask(talker, message)
        return await ctx.step("work", work, message)
"""
COMMAND = ("batch", "app.py:root", "in.csv", "-o", "out.jsonl", "--engine", "inline")


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write(APP)
    return shell


def write(shell, *rows):
    (shell.folder / "in.csv").write_text("\n".join(["input", *rows]))


def lines(shell, name):
    file = shell.folder / name
    return file.read_text().splitlines() if file.exists() else []


def outputs(shell):
    return [json.loads(line)["output"] for line in lines(shell, "out.jsonl") if line.strip()]


def test_problems_are_reported_by_line_and_counted(shell, monkeypatch):
    monkeypatch.setenv("ELENCO_STORE", "sqlite:///named.db")
    write(shell, "a", '"open', "endless", "pause")
    done = shell.elenco(*COMMAND, "--json", "--max-model-calls", "1")
    summary = json.loads(done.stdout)
    assert summary.items() >= {"rows": 4, "completed": 1, "bad": 1, "limit_reached": 1, "paused": 1}.items()
    assert (done.returncode, summary["bad_rows"][0]["line"]) == (1, 3)
    for label, line in (("bad row", 3), ("limit reached", 4), ("paused", 5)):
        assert f"{label}: in.csv, line {line}: " in done.stderr
    paused = json.loads(lines(shell, "out.jsonl")[-1])
    ids = f"{paused['run_id']} {paused['pauses'][0]['id']}"
    assert f"elenco answer {ids} --store sqlite:///named.db --approve" in done.stderr
    write(shell, "a", "pause")
    done = shell.elenco(*COMMAND)
    assert (done.returncode, done.stdout.splitlines()[0]) == (3, "out.jsonl: 1 completed, 1 paused.")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_the_same_command_finishes_after_a_signal(shell, number):
    write(shell, "a", "held", "b")
    with shell.start(*COMMAND, "--concurrency", "1") as process:
        try:
            await until(lambda: "held" in lines(shell, "started"))
            process.send_signal(number)
            if number == signal.SIGTERM:
                (shell.folder / "gate").touch()
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "repeat the command" in stderr) == (128 + number, True)
    (shell.folder / "gate").touch()
    assert (shell.elenco(*COMMAND).returncode, outputs(shell)) == (0, ["A", "HELD", "B"])
    cut_short = ["held"] * (number == signal.SIGINT)
    assert lines(shell, "started") == ["a", "held", *cut_short, "b"]


@pytest.mark.parametrize("new_job", [False, True])
async def test_a_run_left_unfinished_is_cancelled_with_its_row_or_else_reported(shell, new_job):
    write(shell, "a", "held")
    with shell.start(*COMMAND, "--concurrency", "1") as process:
        try:
            await until(lambda: "held" in lines(shell, "started"))
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    if new_job:
        (shell.folder / "out.jsonl").unlink()
    write(shell, "a", "b")
    done = shell.elenco(*COMMAND)
    assert (done.returncode, outputs(shell)) == (0, ["A", "B"])
    if new_job:
        assert "other jobs left 1 run unfinished" in done.stderr
    else:
        assert "cancelled: 1 unfinished run" in done.stderr and lines(shell, "started") == ["a", "held", "b"]


def test_a_session_that_looks_like_text_and_a_row_out_of_turn_get_warnings(shell):
    table = shell.folder / "in.csv"
    table.write_text("input,session_id\n,ana\nb,ana\nHello, how are you")
    assert "line 4: 'how are you' is read as a session" in shell.elenco(*COMMAND).stderr
    table.write_text(table.read_text().replace("\n,ana", "\na,ana"))
    assert "line 2: this row runs after later rows of session 'ana'" in shell.elenco(*COMMAND).stderr


def test_a_write_that_fails_loses_no_run(shell):
    """A limit on the size of files stands in for a full disk."""
    limit = 2**20
    write(shell, "a", "b" * 2_000, "c")
    (shell.folder / "out.jsonl").write_text(" " * (limit - 1_000) + "\n")
    with shell.start(
        *COMMAND,
        "--concurrency",
        "1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    ) as process:
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, "out.jsonl: File too large" in stderr) == (1, True)
    assert (shell.elenco(*COMMAND).returncode, outputs(shell)) == (0, ["A", "B" * 2_000, "C"])
    assert len(lines(shell, "started")) == 3


async def test_the_same_command_finishes_after_a_kill(shell):
    rows = [f"row {number // 2}" for number in range(100)]
    write(shell, *rows, "held", *rows)
    with shell.start(*COMMAND) as process:
        try:
            await until(lambda: len(lines(shell, "out.jsonl")) == 200)
        finally:
            process.kill()
    with (shell.folder / "out.jsonl").open("r+") as output:  # as after a power cut
        output.truncate(20_000)
    with closing(sqlite3.connect(shell.folder / ".elenco" / "root.db")) as store, store:
        store.execute("UPDATE leases SET seen = 0")  # spares the wait for the dead runtime's lease
    (shell.folder / "gate").touch()
    assert shell.elenco(*COMMAND).returncode == 0
    assert outputs(shell) == [row.upper() for row in (*rows, "held", *rows)]
    assert sorted(lines(shell, "started")) == sorted([*rows, *rows, "held", "held"])


def test_the_commands_of_the_manual_print_what_it_shows(shell):
    (shell.folder / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs" / "batch.md").read_text()
    shown = re.findall(r"^    \$ elenco (.*)\n((?:    [^$].*\n)+)", page, re.MULTILINE)
    assert len(shown) == page.count("$ elenco") > 0
    for command, printed in shown:
        done = shell.elenco(*shlex.split(command), "--engine", "inline")
        assert (done.returncode, untimed(done.stdout)) == (0, untimed(printed))


def untimed(text):
    return re.sub(r"[\d.]+ s\.", "", text).split()
