import os
import secrets
import signal
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from support import postgres
from support.gates import Gate, Tally
from support.scripts import add
from support.server import ModelServer

import elenco as e
from elenco.cluster.runtime.tuning import collect_garbage_rarely

# Set before Ray is imported, so that no test reaches outside even on a machine that could.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled://",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
)
os.environ.update(RAY_worker_niceness="0")  # at Ray's own 15, the other tests would starve its actors
OF_PROVIDERS = [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL"))]
for name in ("RAY_ADDRESS", "OPENAI_ADMIN_KEY", "ELENCO_SECRET_KEY", *OF_PROVIDERS):
    os.environ.pop(name, None)
# Under `nohup` or `&` these are ignored, and programs that the tests start would inherit that.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
#: In these files, every test that has a store runs on SQLite and on PostgreSQL.
ON_BOTH_STORES = {
    TESTS / "contract/runs/test_both_engines.py",
    TESTS / "contract/runs/test_cleanups.py",
    TESTS / "contract/runs/test_forks.py",
    TESTS / "contract/runs/test_large_values.py",
    TESTS / "contract/runs/test_listing_and_deleting.py",
    TESTS / "contract/runs/test_ownership.py",
    TESTS / "contract/runs/test_resuming.py",
    TESTS / "contract/runs/test_runs.py",
    TESTS / "contract/runs/test_scopes.py",
    TESTS / "contract/runs/test_tenant_limits.py",
    TESTS / "contract/runs/test_waits.py",
    TESTS / "contract/runs/test_started_runs.py",
    TESTS / "contract/runs/test_given.py",
}
QUICK_FOLDERS = (TESTS / "unit", TESTS / "contract")


@pytest.fixture(scope="session")
def cluster():
    """One Ray of three nodes for all tests. Node N has the label zone=zN, and the last has one `rare`."""
    import ray
    from ray.cluster_utils import Cluster

    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home,
        mock.patch.dict(os.environ, RAY_TMPDIR=home),
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        nodes = Cluster()
        with mock.patch.dict(os.environ, HOME=home):
            nodes.add_node(**_node(0), include_dashboard=False)
            nodes.add_node(**_node(1))
            nodes.add_node(**_node(2), resources={"rare": 1})
        ray.init(address=nodes.address, logging_level="ERROR")
        yield nodes
        ray.shutdown()
        nodes.shutdown()


def _node(number):
    return {"num_cpus": 1, "labels": {"zone": f"z{number}"}, "object_store_memory": 200 * 2**20}


@pytest.fixture(scope="session")
def postgres_server():
    if (binaries := postgres.binaries()) is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("PostgreSQL's initdb is not on PATH or in /usr/lib/postgresql/*/bin. Install postgresql.")
    with postgres.serving(binaries) as server:
        yield server


@pytest.fixture
def store(request, tmp_path):
    """An empty store's URL: SQLite, unless the test is parametrised with "postgres"."""
    if getattr(request, "param", "sqlite") == "postgres":
        with request.getfixturevalue("postgres_server").database() as url:
            yield url
    else:
        yield f"sqlite:///{tmp_path}/store/runs.db"


@pytest.fixture
def inline(store):
    """`inline(root)` is a Runtime on the test's store."""
    return partial(e.Runtime, store=store, engine="inline")


@pytest.fixture
def on_ray(store, cluster):
    return partial(e.Runtime, store=store)


@pytest.fixture(params=["inline", "on_ray"])
def runtime(request, store):
    """Runs the test on both engines."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "tally")


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def short_waits(monkeypatch):
    """Inline, a waiting call unwinds and a due run is found ten times sooner."""
    monkeypatch.setattr("elenco.actors.host.replies.SHORT_WAIT_SECONDS", 0.05)
    monkeypatch.setattr("elenco.actors.host.replies.SETTLING_SECONDS", 0.01)
    monkeypatch.setattr("elenco.actors.state.service.TICK_SECONDS", 0.02)


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves this process's wall clock on."""

    def move(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return move


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server


@pytest.fixture
def ask(inline):
    """`await ask(model)` gives the result and the events of one run of an agent that can add."""

    async def ask(model, message="go", *, stream=False, limits=None, **options):
        agent = e.Agent("a", model=model, **{"instructions": "Be brief.", "tools": [add], **options})
        async with inline(agent) as rt:
            run = await rt.start(message, stream=stream, limits=limits)
            return await run.result(), [event async for event in run.events()]

    return ask


def pytest_configure():
    if missing := sorted(str(path) for path in ON_BOTH_STORES if not path.is_file()):
        raise pytest.UsageError(
            f"ON_BOTH_STORES in tests/conftest.py names {', '.join(missing)}, which is gone. "
            "Give the new name, or those tests will not run on PostgreSQL."
        )


def pytest_collection_finish():
    collect_garbage_rarely()  # by default the collector takes a tenth of a test process's time


def pytest_generate_tests(metafunc):
    if metafunc.definition.path in ON_BOTH_STORES and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", ["sqlite", "postgres"], indirect=True)


def _parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def _repeats_on_ray(item):
    """The engine and the store do not meet, so Ray's slow tests run on one store."""
    return _parameter(item, "runtime") == "on_ray" and _parameter(item, "store") == "postgres"


def _tier(item):
    """Unit and contract tests are quick unless they need Ray or PostgreSQL. All others are slow.

    A `quick` or `slow` mark on the test overrides that.
    """
    marked = {mark.name for mark in item.iter_markers()} & {"quick", "slow"}
    if len(marked) > 1:
        raise pytest.UsageError(f"{item.nodeid} is marked both quick and slow. Remove one of the marks.")
    if marked:
        return marked.pop()
    needs_postgres = "postgres_server" in item.fixturenames or _parameter(item, "store") == "postgres"
    if needs_postgres or item.get_closest_marker("ray"):
        return "slow"
    return "quick" if any(map(item.path.is_relative_to, QUICK_FOLDERS)) else "slow"


@pytest.hookimpl(tryfirst=True)  # `-m` reads the marks in this hook too, and xdist the groups
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not _repeats_on_ray(item)]
    for item in items:
        if "cluster" in item.fixturenames or "on_ray" in item.name:
            item.add_marker("ray")
            item.add_marker(pytest.mark.xdist_group("cluster"))  # one worker has the one Ray
        item.add_marker(_tier(item))
