"""A tool's bug is shown once, with its file and line, and the answer stays in sight."""

import json
import re

import pytest
from cli_process import Shell

APP = """
    def lookup(order_id: str) -> str:
        return {}[order_id]

    calls = [e.call_tool("lookup", order_id="o-1\\x1b"), e.call_tool("lookup", order_id="o-2")]
    orders = e.Agent("orders", model=e.ScriptedModel(calls, "Unknown."), tools=[lookup])
    task = e.call_tool("delegate_task_to_member", member_id="orders", task="find")
    root = e.Team("desk", model=e.ScriptedModel(task, "Sorry."), members=[orders])

    @e.actor
    async def clerk(ctx, message):
        await ctx.step("lookup", lookup, message)

    asks_clerk = e.call_tool("delegate_task_to_member", member_id="clerk", task="o-3")
    team = e.Team("team", model=e.ScriptedModel(asks_clerk, "Sorry."), members=[clerk])
"""
PLACE = "(app.py, line 3)"
WARNING = rf"warning: tool lookup of desk/orders failed 2 times, first with KeyError: 'o-1\x1b' {PLACE}"


@pytest.fixture
def shell(tmp_path):
    (shell := Shell(tmp_path)).write(APP)
    return shell


@pytest.mark.parametrize("command", [("run", "app.py:root", "hello"), ("chat", "app.py:root")])
@pytest.mark.parametrize("engine", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
def test_a_bug_that_the_run_survives_is_one_line(shell, command, engine):
    done = shell.elenco(*command, "--engine", engine, stdin="hello\n")
    assert (done.returncode, done.stdout) == (0, "Sorry.\n")
    assert done.stderr.splitlines()[-1] == WARNING
    assert done.stderr.count("KeyError") == 1


@pytest.mark.parametrize(
    ("app", "said"),
    [
        ("team", f"warning: step lookup of team/clerk failed: KeyError: 'o-3' {PLACE}"),
        ("clerk", f"failed: clerk: KeyError: 'hello' {PLACE}"),
    ],
)
def test_a_bug_that_callers_pass_up_is_told_where_it_arose(shell, app, said):
    done = shell.ask("hello", "--json", app=f"app.py:{app}")
    assert [line for line in done.stderr.splitlines() if "KeyError" in line] == [said]
    shown = shell.elenco("show", json.loads(done.stdout)["id"]).stdout
    assert shown.count(PLACE) == 1
    assert ("with 1 failed call\n" in shown) == (app == "team")


@pytest.mark.parametrize("engine", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
def test_an_app_that_sets_up_logging_gets_the_traceback(shell, engine):
    shell.write(APP + "\n    import logging; logging.basicConfig(filename=__file__ + '.log')")
    done = shell.elenco("run", "app.py:root", "hello", "--engine", engine)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("Sorry.\n", WARNING)
    log = (shell.folder / "app.py.log").read_text()
    assert log.count("ERROR:elenco:") == log.count("return {}[order_id]") == 2


def test_a_batch_names_a_bug_once_and_counts_its_rows(shell):
    (shell.folder / "in.csv").write_text("input\n" + "hello\n" * 30)
    done = shell.elenco("batch", "app.py:root", "in.csv", "-o", "out.jsonl", "--engine", "inline")
    [said] = [line for line in done.stderr.splitlines() if not line.startswith("Rows: ")]
    assert re.match(r"failed call: in.csv, line \d+: tool lookup of desk/orders", said) and PLACE in said
    assert "30 rows completed although a call failed" in done.stdout
    lines = map(json.loads, (shell.folder / "out.jsonl").read_text().splitlines())
    assert [len(line["errors"]) for line in lines] == [2] * 30


def test_a_load_test_counts_a_bug_and_prints_no_traceback(shell):
    load = "--rate", "20", "--duration", "0.5", "--latency", "0.01", "--tokens-per-second", "0"
    done = shell.elenco("loadtest", "app.py:orders", "--real-tools", "--engine", "inline", *load)
    assert re.search(r"([1-9]\d*) to tools \(\1 failed\)", done.stdout)
    assert "Traceback" not in done.stderr
