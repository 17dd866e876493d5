"""Ray's own autoscaler, with local processes for nodes, follows a load up and down."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from callers import joining, unshared
from support.gates import until

import elenco as e

PROGRAM = """
    from test_autoscaling import story

    asyncio.run(story())
"""
MEMORY = 100 * 2**20


def start_autoscaling_ray():
    """As `ray.cluster_utils.AutoscalingCluster` does, but that first stops every Ray on the machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider as local

    worker = {"resources": {"CPU": 1, "object_store_memory": MEMORY}, "min_workers": 0, "max_workers": 3}
    config = {
        "cluster_name": "local",
        "max_workers": 3,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",  # Ray's wheel lacks the defaults for the type "fake_multinode"
            "module": f"{local.__name__}.FakeMultiNodeProvider",
            "head_node_id": local.FAKE_HEAD_NODE_ID,
            **dict.fromkeys(
                [
                    "use_node_id_as_ip",
                    "disable_node_updaters",
                    "disable_launch_config_check",
                    "launch_multiple",
                ],
                True,
            ),
        },
        "head_node_type": "ray.head.default",
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{step}_commands": []
            for step in (
                "setup",
                "head_setup",
                "worker_setup",
                "initialization",
                "head_start_ray",
                "worker_start_ray",
            )
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0, "node_config": {}},
            "worker": worker | {"node_config": {}},
        },
    }
    Path("cluster.yaml").write_text(json.dumps(config))
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks metadata addresses
    variables = {
        "RAY_enable_autoscaler_v2": "1",
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": local.FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": local.FAKE_HEAD_NODE_ID,
    }
    options = ["--head", "--num-cpus=0", "--include-dashboard=false", f"--object-store-memory={MEMORY}"]
    with Path("ray.log").open("w") as log:
        command = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            *options,
            "--autoscaling-config=cluster.yaml",
        ]
        started = subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log)
    assert started.returncode == 0, Path("ray.log").read_text()


@e.actor
async def cruncher(ctx, message):
    def crunch():
        import ray

        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        return ray.get_runtime_context().get_node_id()

    await ctx.state.incr("n")
    return await ctx.step("crunch", crunch)


async def story():
    import ray

    def workers():
        return {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")}

    async def ask(rest):
        while not over:
            results.append(result := await rt.run("go"))
            assert await rt.state(result.session_id) == {"n": 1}
            sizes.append(len(workers()))
            await asyncio.sleep(rest)

    start_autoscaling_ray()
    results, sizes, over = [], [], False
    policy = e.Autoscale(max_cpus=2, host_load=0.3, up_after=1.5, down_after=4)
    async with e.Runtime(cruncher, address="auto", autoscale=policy, shared=True, max_restarts=0) as rt:
        trickle = asyncio.create_task(ask(0.5))
        await until(lambda: len(results) > 3)
        before = workers()
        step = [asyncio.create_task(ask(0)) for _ in range(8)]
        await until(lambda: len({result.output for result in results}) == 2, 100)
        for task in step:
            task.cancel()
        await until(lambda: len(workers()) == 1, 100)
        over = True
        await trickle
        listed = (await rt.runs(limit=1000)).items
    seen = {
        "before": len(before),
        "most": max(sizes),
        "statuses": sorted({each.status for each in [*results, *listed]}),
        "nodes that worked": len(Counter(result.output for result in results)),
    }
    print(json.dumps(seen))


@pytest.mark.ray
async def test_a_load_step_adds_a_node_that_takes_work_and_goes_when_the_load_ends(caller):
    # As process 1 of its own network, the program takes the cluster with it when it ends.
    alone = unshared(
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    )
    caller.start(
        PROGRAM,
        under=alone,
        **joining() | {"PYTHONPATH": os.pathsep.join(sys.path), "RAY_TMPDIR": str(caller.tmp)},
    )
    code, out, err = await caller.finish()
    assert code == 0, err
    assert json.loads(out.splitlines()[-1]) == {
        "before": 1,
        "most": 2,
        "statuses": ["completed"],
        "nodes that worked": 2,
    }
