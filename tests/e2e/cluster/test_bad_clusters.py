"""Bad input gives one clear error, and a failed open leaves nothing running."""

import socket
import sys
import threading

import pytest
from callers import joining, unshared
from support.gates import until
from support.scripts import broadcasting, desk, saying

import elenco as e

JOIN = """
    for address in sys.argv[1:]:
        try:
            e.run_sync(e.Agent("clerk", model=e.ScriptedModel("hi")), "go", address=address)
        except e.ClusterError as error:
            print(error)
"""


async def test_an_address_that_is_not_ray(caller, server):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        web = server.url.split("/")[2]
        reasons = {
            f"127.0.0.1:{closed.getsockname()[1]}": "Connection refused",
            f"127.0.0.1:{silent.getsockname()[1]}": "timed out",
            web: "what listens there is not Ray",
            f"ray://{web}": "it is not host:port",
            "127.0.0.1": "it is not host:port",
        }
        errors = await caller.run(JOIN, *reasons, **joining())
    for (address, reason), error in zip(reasons.items(), errors, strict=True):
        assert error.startswith(f"cannot reach a Ray cluster at {address}: ") and reason in error
    assert not caller.leftovers()


async def test_a_machine_that_runs_no_ray(caller, cluster, tmp_path):
    blind = unshared("--pid", "--fork", "--mount-proc")  # Ray looks for clusters among the processes
    elsewhere = joining() | {"RAY_TMPDIR": str(tmp_path)}  # and in the folder where they note their address
    auto, outside = await caller.run(JOIN, "auto", cluster.address, under=blind, **elsewhere)
    assert auto.startswith("address='auto' finds no Ray on this machine")
    assert outside.startswith(f"this machine is not a node of the Ray cluster at {cluster.address}")


async def test_a_wrong_token(caller, cluster):
    caller.start(JOIN, cluster.address, **joining() | {"RAY_AUTH_TOKEN": "wrong"})
    code, out, err = await caller.finish()
    assert code == 0 and cluster.address in out and "Set RAY_AUTH_TOKEN" in out
    assert all("InvalidAuthToken" in line for line in err.splitlines())  # Ray's core writes one line itself
    assert not caller.leftovers()


async def test_a_second_cluster_in_one_process(on_ray, server):
    with pytest.raises(e.ClusterError, match="cannot also join"):
        await on_ray(saying("clerk"), address=server.url.split("/")[2]).__aenter__()


async def test_what_cannot_be_serialised_is_named(on_ray):
    lock = threading.Lock()

    def lookup(order_id: str) -> bool:
        return lock.locked()

    def leading(**options):
        return e.Team("desk", model=broadcasting(), members=[saying("a")], **options)

    for root, blamed in (
        (desk(lookup), "desk/orders: its tool 'lookup'"),
        (leading(tools=[lookup]), "desk: its tool 'lookup'"),
        (leading(tools=[e.tool(lookup, name="check")]), "desk: its tool 'check'"),
        (leading(instructions=lambda state: str(lock)), "desk: it"),
    ):
        with pytest.raises(e.DefinitionError, match=f"^{blamed} cannot be sent to another process: .*lock"):
            await on_ray(root).__aenter__()


async def nothing_is_left():
    from ray._private.state import actors
    from ray.experimental.internal_kv import _internal_kv_list

    await until(lambda: all(actor["State"] == "DEAD" for actor in actors().values()))
    assert not _internal_kv_list("elenco/")


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"resources": {"GPU": 1}}, r"no node has resources=\{'GPU': 1\} to spare\. "),
        ({"labels": {"zone": "mars"}}, r"no node has labels=\{'zone': 'mars'\}"),
        ({"resources": {"rare": 0.00001}}, "Ray refuses its resources="),
    ],
)
async def test_needs_that_no_node_meets(on_ray, needs, message):
    team = e.Team("desk", model=broadcasting(), members=[saying("big", **needs)])
    with pytest.raises(e.ElencoError, match=f"^desk/big: {message}"):
        await on_ray(team).__aenter__()
    await nothing_is_left()


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("import absent_package", "its host cannot load .*No module named 'absent_package'"),
        ("import elenco as e; e.run_sync(e.Agent('a', model=e.ScriptedModel('')), 1)", ".*opens a runtime"),
        ("os._exit(1)", "its process died while it started"),
    ],
)
async def test_a_module_that_fails_to_import_on_a_host(on_ray, tmp_path, monkeypatch, failure, message):
    source = f"import os, sys\nif 'pytest' not in sys.modules: {failure}\ndef ping() -> str: ..."
    (tmp_path / "fussy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(e.ElencoError, match=f"^clerk: {message}") as caught:
            await on_ray(saying("clerk", tools=[__import__("fussy").ping])).__aenter__()
    finally:
        del sys.modules["fussy"]
    assert "\n" not in str(caught.value)
    await nothing_is_left()
