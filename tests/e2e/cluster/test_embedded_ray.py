"""The embedded Ray is quiet, changes nothing of the user's, and leaves nothing behind."""

import os
import signal
import stat
import sys

import pytest
from support.gates import until
from support.scripts import saying

import elenco as e
from elenco.cluster.runtime.engines.ray.code_upload import Code

pytestmark = pytest.mark.ray


async def test_runtimes_at_once_and_in_sequence_leave_no_trace(caller):
    program = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        def environment() -> str:
            return repr(sorted(os.environ.items()))

        def speak() -> str:
            if not Path("crashed").exists():
                Path("crashed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            print("again\\nagain\\n\\nunfinished", end="")
            print("a warning", file=sys.stderr)
            return environment()

        async def use(root):
            async with e.Runtime(root) as rt:
                assert (await rt.run("go")).output == before
                return (await rt.actors())[0].node_id

        async def main():
            one, two = await asyncio.gather(use(agent(environment, "one")), use(agent(environment, "two")))
            assert one == two
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                async with e.Runtime(agent(speak)) as rt:
                    pool.submit(int).result()  # a forked child, which outlives the runtime
                    assert (await rt.run("go")).output == before == environment()
            print("closed")

        assert "ray" not in sys.modules
        before = environment()
        asyncio.run(main())
        assert environment() == before
    """
    caller.start(program, PYTHONWARNINGS="ignore:This process:DeprecationWarning")
    assert await caller.finish() == (0, "again\nagain\n\nunfinished\nclosed\n", "a warning\n")
    assert not caller.leftovers()


async def test_a_failed_open_stops_the_embedded_ray(caller):
    caller.write(
        "app.py",
        """
        import elenco as e

        def ping() -> str: ...

        e.run_sync(e.Agent("clerk", model=e.ScriptedModel("hi"), tools=[ping]), "go")
        """,
    )
    program = """
        import psutil

        try:
            import app
        except e.DefinitionError as error:
            print(error)
        try:
            e.run_sync(e.Agent("big", model=e.ScriptedModel("hi"), labels={"zone": "mars"}), "go")
        except e.ClusterError as error:
            print(error)
        print(psutil.Process().children())
    """
    on_import, unplaced, children = await caller.run(program)
    assert on_import.startswith("module 'app' opens a runtime when it is imported")
    assert unplaced.startswith("big: no node has labels=")
    assert children == "[]"
    assert not caller.leftovers()


WAITING = """
    import subprocess

    def wait() -> str:
        subprocess.Popen(["sleep", "600"], process_group=0)  # Ray does not look for this one
        Path("waiting").touch()
        time.sleep(600)

    async def main():
        async with e.Runtime(agent(wait)) as rt:
            await rt.run("go")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    try:
        e.run_sync(agent(wait), "go") if sys.argv[1] == "run_sync" else asyncio.run(main())
    except KeyboardInterrupt:
        print("interrupted")
"""


async def reach(caller, moment, style):
    caller.start(WAITING, style)
    if moment == "mid-run":
        await caller.reaches((caller.work / "waiting").exists)
    else:
        await caller.reaches(lambda: any(caller.tmp.glob("*/*/session_*")))


@pytest.mark.parametrize("moment", ["start-up", "mid-run"])
@pytest.mark.parametrize("style", ["async", "run_sync"])
async def test_ctrl_c_stops_everything_before_the_caller_ends(caller, moment, style):
    await reach(caller, moment, style)
    os.killpg(caller.process.pid, signal.SIGINT)
    assert await caller.finish() == (0, "interrupted\n", "")
    assert not caller.leftovers()


@pytest.mark.parametrize("moment", ["start-up", "mid-run"])
async def test_ray_follows_a_caller_that_is_killed(caller, moment):
    await reach(caller, moment, "async")
    caller.process.kill()
    assert await caller.finish() == (-signal.SIGKILL, "", "")
    await until(lambda: not caller.processes())
    assert not caller.leftovers()


def open_to_others(folder):
    return [each for each in folder.iterdir() if stat.S_IMODE(each.stat().st_mode) & 0o077]


async def test_other_users_cannot_enter_the_folder_of_a_running_ray(caller):
    caller.start(WAITING, "async", under=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    await caller.reaches((caller.work / "waiting").exists)
    assert any(caller.tmp.rglob("raylet.out"))
    assert open_to_others(caller.tmp) == []


def test_other_users_cannot_read_the_copy_of_the_code_on_a_node(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Code.collect(copy=True).install(local=False, scratch=tmp_path)
    assert any(tmp_path.rglob("*.py"))
    assert open_to_others(tmp_path) == []


async def test_run_sync_works_inside_a_running_event_loop(store):
    options = {"engine": "inline", "store": store}
    assert e.run_sync(saying("clerk"), "hi", session_id="ana", **options).output == "clerk(hi)"
    with pytest.raises(e.RequestError, match="limits="):
        e.run_sync(saying("clerk"), "hi", limits=3, **options)


async def test_an_app_has_one_version_whether_it_is_imported_or_run_as_a_script(caller):
    program = """
        from elenco.cluster.runtime.engines.ray.versions import fingerprint

        root = e.Workflow("flow", steps=[e.Steps(e.Agent("clerk", model=e.ScriptedModel("hi")))])
        print(fingerprint(root, e.Runtime(root)._spec, None))
        import main
    """
    as_a_script, imported = await caller.run(program)
    assert as_a_script == imported
