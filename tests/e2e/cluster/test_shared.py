"""Gateways that share one version's actors, and what becomes of those when gateways and versions change."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
from functools import partial

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import gateways
from support.gates import Gate, until
from support.scripts import saying

import elenco as e

APP = """
    import logging, os
    from pathlib import Path
    import elenco as e
    from support.gates import Gate, Tally

    HERE = Path({folder!r})

    @e.actor
    async def shop(ctx, message):
        await ctx.step("note", Tally(HERE / "tally").add, f"{{message}} began on {version}")
        if message == "slow":
            await ctx.step("wait", Gate(HERE / "gate").wait)
        if message == "slower":
            await ctx.step("wait", Gate(HERE / "second gate").wait)
            await ctx.step("note", Tally(HERE / "tally").add, "slower ended on {version}")
        if message == "ask":
            await ctx.pause("go_on")
        return "{version}"
"""


@pytest.fixture
async def serve(cluster, store, tmp_path):
    """`serve("v1")` starts a gateway of that version of the app."""

    def serve(version, *options):
        folder = tmp_path / version
        folder.mkdir(exist_ok=True)
        (folder / "shop_app.py").write_text(
            textwrap.dedent(APP).format(folder=str(tmp_path), version=version)
        )
        options = "--store", store, "--address", cluster.address, *options
        return gateways.command(folder, "shop_app.py:shop", *options, PYTHONPATH=os.pathsep.join(sys.path))

    yield serve
    from elenco.cluster.runtime.engines.ray import deployments

    await deployments.retire("shop", 1)


async def pids(http):
    return {place["pid"] for actor in (await http.read("/v1/actors"))["actors"] for place in actor["places"]}


def ended(pids):
    return not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids)


async def samples(http, name):
    families = text_string_to_metric_families((await http.get("/metrics")).text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def controller_pid():
    import ray

    [controller] = [
        each
        for each in ray._private.state.actors().values()
        if each["Name"].endswith("/controller") and each["State"] == "ALIVE"
    ][-1:]
    return controller["Pid"]


async def test_gateways_share_actors_and_metrics_which_outlive_them_and_their_controller(
    serve, cluster, tally, gate
):
    async with serve("v1") as first, serve("v1") as second:
        actors = await pids(first)
        assert actors == await pids(second)
        await first.run("a"), await second.run("b")
        for http in (first, second):
            assert sum(each.value for each in await samples(http, "elenco_runs_total")) == 2
        await first.post("/v1/runs", json={"input": "slow", "run_id": "job"})
        await tally.reaches(3)
        first.process.kill()
        assert (await second.read("/v1/runs/job"))["status"] == "running"
    os.kill(controller_pid(), signal.SIGKILL)
    gate.open()
    async with serve("v1") as third:
        run = await third.read("/v1/runs/job", wait=True)
        assert (run["output"], run["tree"]["recoveries"], await pids(third)) == ("v1", [], actors)

        retire = [sys.executable, "-m", "elenco.cluster.cli", "retire", "shop", "--address", cluster.address]
        done = await asyncio.to_thread(subprocess.run, retire, capture_output=True, text=True)
        assert (done.returncode, done.stdout[:13]) == (0, "retired shop/"), done.stderr
        assert await third.process.wait() == 1
        assert "have been retired" in third.log()
    await until(partial(ended, actors))


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_new_version_takes_new_and_paused_runs_while_the_old_one_drains(serve, tally, gate, tmp_path):
    from elenco.cluster.runtime.engines.ray import deployments

    async with serve("v1") as old, serve("v2") as new:
        olds = await pids(old)
        [pause] = (await old.run("ask", run_id="paused"))["pauses"]
        waiting = asyncio.create_task(old.run("slow"))
        await old.post("/v1/runs", json={"input": "slower", "run_id": "first", "session_id": "s"})
        await old.post("/v1/runs", json={"input": "next", "run_id": "queued", "session_id": "s"})
        await tally.reaches(3)
        old.process.terminate()
        assert (await new.run("new"))["output"] == "v2"
        await new.post("/v1/runs/paused/answers", json={"pause_id": pause["id"], "approve": True})
        assert (await new.read("/v1/runs/paused", wait=True))["output"] == "v2"
        gate.open()
        assert (await waiting)["output"] == "v1"
        assert await old.process.wait() == 128 + signal.SIGTERM
        await until(
            lambda: len(deployments._controllers("elenco-versions/shop/")) == 1
        )  # the old one retires
        await asyncio.sleep(1)  # that it waits for its run leaves nothing to wait for
        Gate(tmp_path / "second gate").open()
        outputs = [(await new.read(f"/v1/runs/{run}", wait=True))["output"] for run in ("first", "queued")]
        assert outputs == ["v1", "v2"]
        await until(partial(ended, olds))
        assert (await new.run("last"))["output"] == "v2"
    assert tally.entries.count("ask began on v1") == 1 and "ask began on v2" not in tally.entries


class Unloadable(e.Actor):
    def warm_up(self):
        raise ImportError("no such package")

    async def receive(self, ctx, message): ...


async def test_a_version_that_cannot_start_says_why_and_leaves_nothing(on_ray):
    import ray

    def alive():
        return {each["Name"] for each in ray._private.state.actors().values() if each["State"] != "DEAD"}

    before = alive()
    with pytest.raises(e.DefinitionError, match="no such package"):
        async with on_ray(Unloadable("odd"), shared=True):
            pass
    await until(lambda: alive() <= before)


def test_a_version_follows_source_keys_and_options_but_not_the_process(tmp_path):
    script = """
        import os, elenco as e
        from pydantic import BaseModel
        from elenco.cluster.runtime.engines.ray.versions import fingerprint

        class Order(BaseModel):
            id: str

        def lookup(order: Order, verbose: bool = False): ...

        model = e.OpenAIModel("m", base_url="http://127.0.0.1:1/v1", api_key=os.environ["KEY"])
        members = [e.Agent(name, model=model, tools=[lookup], output_schema=Order) for name in "abc"]
        team = e.Team("t", model=model, members=members)
        root = e.Workflow("flow", steps=[e.Swarm("s", members=members), team])
        other = e.Agent("flow", model=e.OpenAIModel("m", api_key="other"))
        for each, label, most in [(root, None, 9), (root, None, 5), (root, "x", 9), (other, "x", 9)]:
            print(fingerprint(each, e.Runtime(each, max_runs=most)._spec, label))
    """

    def versions(key, extra="", folder=""):
        (tmp_path / "app.py").write_text(textwrap.dedent(script) + extra)
        return subprocess.check_output(
            [sys.executable, "app.py"],
            cwd=tmp_path,
            env=os.environ | {"KEY": key, "ELENCO_APP_FOLDER": folder},
        ).split()

    first, again, rekeyed, edited = versions("a"), versions("a"), versions("b"), versions("a", "# more")
    assert first == again
    (tmp_path / "prompt.txt").write_text("Be brief.")
    assert versions("a") == first
    whole = versions("a", folder=".")
    (tmp_path / "imported_later.py").write_text("RATE = 2")
    assert len({first[0], first[1], rekeyed[0], edited[0], whole[0], versions("a")[0]}) == 6
    assert first[2] == first[3] == rekeyed[2] == edited[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shared": True, "engine": "inline"}, "shared= needs Ray"),
        ({"version": "1"}, "needs shared=True"),
        ({"shared": True, "version": "a/b"}, "letters, digits"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    with pytest.raises(e.DefinitionError, match=words):
        e.Runtime(saying("a"), **options)
