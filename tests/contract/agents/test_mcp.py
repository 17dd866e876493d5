import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support.gates import until
from support.scripts import relay

import elenco as e
from elenco.actors.models.secrets import conceal

COMMAND = [sys.executable, "-P", Path(__file__).parents[2] / "support/mcp_server.py"]


def obeying(*tools):
    """Calls the tool that it is told to, as in `math_add {"a": 1}`."""

    def first(prompt):
        name, _, arguments = prompt.user.partition(" ")
        if name == "list":
            return json.dumps({spec.name: [spec.description, spec.parameters] for spec in prompt.tools})
        return e.ToolCall(name, arguments or "{}")

    def answer(prompt):
        return relay(prompt) + "".join(each.link for each in prompt.messages[-1].media)

    return e.Agent("a", model=e.ScriptedModel(first, answer), tools=tools)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(port):
    with subprocess.Popen([*COMMAND, str(port)]) as process:
        try:
            yield process
        finally:
            process.kill()


async def listening(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await until(accepts)


async def test_runs_share_one_server_which_is_reopened_and_ends_with_the_host(runtime):
    async with runtime(obeying(e.MCPTools(COMMAND))) as rt:
        [first] = {result.output for result in await asyncio.gather(*(rt.run("pid") for _ in range(10)))}
        assert "may have acted" in (await rt.run("crash")).output
        second = (await rt.run("pid")).output
        os.kill(int(second), signal.SIGKILL)
        third = (await rt.run("pid")).output
        assert len({int(first), int(second), int(third)}) == 3
    await until(lambda: not psutil.pid_exists(int(third)) or psutil.Process(int(third)).status() == "zombie")


async def test_results_errors_and_timeouts(inline):
    async with inline(obeying(e.MCPTools(COMMAND, env={"TOKEN": "hunter2-secret"}))) as rt:
        description, schema = json.loads((await rt.run("list")).output)["math_add"]
        assert (description, schema["required"]) == ("Add two numbers.", ["a", "b"])
        for message, told in [
            ('math_add {"a": 1, "b": 2}', "3"),
            ('math_add {"a": 1}', "Field required"),
            ("math_add [", "did not run"),
            ("fail", "token *** has expired"),
            ("plot", "data:image/png;base64,cG5n"),
        ]:
            assert told in (await rt.run(message)).output
        assert len({(await rt.run("key")).output for _ in range(2)}) == 2


async def test_over_http_with_a_timeout_and_a_restart_of_the_server(inline, port):
    async with inline(
        obeying(e.MCPTools(f"http://127.0.0.1:{port}/mcp?key=hunter2-secret", timeout=2))
    ) as rt:
        for _ in range(2):
            error = str((await rt.run("pid")).error)
            assert f"the MCP server '127.0.0.1:{port}'" in error and "hunter2" not in error
            with serving(port) as process:
                await listening(port)
                assert (await rt.run("pid")).output == str(process.pid)
        with serving(port) as process:
            await listening(port)
            assert "took over 2 s" in (await rt.run("hang")).output
            assert (await rt.run("pid")).output == str(process.pid)


async def test_an_approval_outlasts_the_runtime_and_its_server(inline):
    agent = obeying(e.MCPTools(COMMAND, only=["math.add", "pid"], prefix="shop_", approval=["math.add"]))
    async with inline(agent) as rt:
        assert list(json.loads((await rt.run("list")).output)) == ["shop_math_add", "shop_pid"]
        assert "there is no tool" in (await rt.run("shop_crash")).output
        [pause] = (await rt.run('shop_math_add {"a": 1, "b": 2}', run_id="job")).pauses
    async with inline(agent) as rt:
        await (run := await rt.attach("job")).answer(pause.id)
        assert (await run.result()).output == "3"


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (
            [e.MCPTools(["no-such-program", "--key=hunter2"])],
            "the MCP server 'no-such-program' cannot be reached",
        ),
        ([e.MCPTools([sys.executable, "-c", "pass"])], "the MCP server"),
        ([e.MCPTools(COMMAND, approval=["refund"])], "has no tool 'refund'. It has math.add"),
        ([e.MCPTools(COMMAND), e.tool(lambda: 1, name="pid")], "two of its tools are named 'pid'"),
    ],
)
async def test_a_server_that_cannot_serve_fails_the_run_clearly(inline, tools, message):
    async with inline(obeying(*tools)) as rt:
        error = str((await rt.run("pid")).error)
    assert message in error and "hunter2" not in error


def test_a_command_is_a_list():
    with pytest.raises(e.DefinitionError, match="a command like"):
        e.MCPTools("python server.py")


async def test_a_stuck_server_is_replaced(inline):
    tools = e.MCPTools(COMMAND)
    async with inline(obeying(tools)) as rt:
        stuck = int((await rt.run("pid")).output)
        os.kill(stuck, signal.SIGSTOP)
        tools.timeout = 0.2
        assert "listed no tools in 0.2 s" in str((await rt.run("pid")).error)
        tools.timeout = 60
        assert int((await rt.run("pid")).output) != stuck


def test_keys_in_a_command_are_concealed_and_its_folders_are_not():
    command = ["db", "/data/shop", "postgres://u:hunter2@db/x", "--api-key", "sk-12345", "--token=abcdefg"]
    text = conceal(" ".join(command), e.MCPTools(command).server.secrets())
    assert text == "db /data/shop postgres://u:***@db/x --api-key *** --token=***"
