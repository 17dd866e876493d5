import asyncio
import re

import pytest
from cli_process import Shell, running
from support.server import refusal

import elenco as e
from elenco.cluster.devtools.demo import crowd
from elenco.cluster.devtools.demo.desk import help_desk
from elenco.cluster.devtools.mock_model.rules import decide


@pytest.mark.ray
def test_the_demo_serves_every_session_on_its_own_ray(tmp_path):
    done, children = Shell(tmp_path).watched("Sessions:", "demo", "--sessions", "40")
    stdout, stderr = done.stdout, done.stderr
    assert done.returncode == 0, stderr
    assert "The model is simulated" in stdout
    assert "40 completed, 0 failed" in stdout
    assert "240 to the model, 80 to members, 60 to tools" in stdout
    assert "\x1b" not in stdout + stderr

    pids = {name: int(pid) for name, pid in re.findall(r"(\w+)  pid (\d+)", stdout)}
    assert list(pids) == ["desk", "refunds", "policy", "payments"]
    assert len(set(pids.values()) & {child.pid for child in children}) == 4
    assert not running(children)
    assert not list(tmp_path.iterdir())


@pytest.mark.ray
async def test_a_real_model_that_refuses_fails_the_demo(tmp_path, server):
    server.model(lambda body: refusal(404, "no such model"))
    done = await asyncio.to_thread(
        Shell(tmp_path).elenco, "demo", "--model", "mine", "--base-url", server.url
    )
    assert done.returncode == 1
    assert [body["model"] for body in server.bodies] == ["mine"] * 3
    assert "simulated" not in done.stdout
    assert re.match(r"error: 3 of 3 sessions failed.*no such model", done.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["--base-url", "http://127.0.0.1:1/v1"], "Add --model"), (["--model", "gpt-5-mini"], "OPENAI_API_KEY")],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, arguments, said):
    done = Shell(tmp_path).elenco("demo", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


async def test_a_member_that_fails_counts_though_its_leader_answers(inline):
    def script(prompt):
        if [tool.name for tool in prompt.tools] == ["track"]:
            raise e.ModelError("is down")
        reply = decide(prompt)
        return reply.tool_calls or reply.content

    async with inline(help_desk(e.ScriptedModel(script))) as rt:
        refund, shipping = await crowd.serve(rt, 2, lambda: None)
    assert refund.error is None
    assert shipping.result.status == "completed" and "is down" in str(shipping.error)
