import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from support.databases import execute, registered
from support.scripts import desk, saying

import elenco as e
from elenco.actors.protocol import link
from elenco.actors.protocol.runs import RunRequest
from elenco.actors.stores import urls
from elenco.actors.stores.sqlite import SQLite


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.mark.parametrize(
    ("prepare", "fact"),
    [
        (lambda path: path.write_text("my notes " * 100), "not a database"),
        (lambda path: sql(path, "CREATE TABLE pets (name)"), "another program's database"),
        (
            lambda path: (
                e.run_sync(saying("a"), "go", store=f"sqlite:///{path}", engine="inline"),
                sql(path, "PRAGMA user_version = 99"),
            ),
            "has format 99",
        ),
    ],
)
def test_a_file_that_is_not_our_store_is_refused_and_left_alone(tmp_path, prepare, fact):
    prepare(path := tmp_path / "file.db")
    before = path.read_bytes()
    with pytest.raises(e.StoreError, match=fact):
        e.run_sync(saying("a"), "go", store=f"sqlite:///{path}")
    assert path.read_bytes() == before


def test_a_store_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "runs.db"):
        with pytest.raises(e.StoreError, match="writable folder"):
            e.run_sync(saying("a"), "go", store=f"sqlite:///{path}")


def test_an_unknown_url_is_refused_without_showing_its_password():
    with pytest.raises(e.StoreError, match=r"^store='mysql://\.\.\.' does not name"):
        e.Runtime(saying("a"), store="mysql://me:secret@db/runs")


def test_a_connection_string_that_is_no_url_is_not_shown():
    with pytest.raises(e.StoreError, match=r"^store='\.\.\.' does not name"):
        e.Runtime(saying("a"), store="host=db password=secret")


def test_the_default_store_is_under_the_working_directory_and_synced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert e.run_sync(saying("a"), "go", engine="inline").output == "a(go)"
    assert (tmp_path / ".elenco/a.db").is_file()
    with closing(SQLite(tmp_path / ".elenco/a.db")) as database:
        assert asyncio.run(execute(database, "PRAGMA synchronous")) == [(2,)]


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_a_replaced_state_actor_cannot_write(store):
    with closing(urls.connect(store)) as first, closing(urls.connect(store)) as second:
        old, _ = await registered(first), await registered(second)
        old.forward("run", b"")
        with pytest.raises(e.StoreError, match="taken for dead"):
            await old.commit()
        with pytest.raises(e.StoreError, match="taken for dead"):
            await old.lease.register(first)
        first.rollback()
        assert await execute(second, "SELECT * FROM inbox") == []


async def test_failed_commits_lose_nothing_and_repeat_no_tool(inline, tally, monkeypatch):
    writes, exchange = 0, SQLite.exchange

    async def flaky(database, statements, **options):
        nonlocal writes
        if any("INTO journal" in text for text, _ in statements) and (writes := writes + 1) % 3 == 0:
            statements = [*statements, ("SELECT the_disk_fails()", ())]
        return await exchange(database, statements, **options)

    async def lookup(ctx: e.Context, order_id: str) -> int:
        tally.add(order_id)
        return await ctx.state.incr("n")

    monkeypatch.setattr(SQLite, "exchange", flaky)
    monkeypatch.setattr("elenco.actors.state.recovery.GRACE_SECONDS", 0.3)
    async with inline(desk(lookup)) as rt:
        results = await asyncio.gather(*(rt.run(f"o{n}") for n in range(10)))
    assert writes > 6 and [result.output for result in results] == ["1"] * 10
    assert sorted(tally.entries) == [f"o{n}" for n in range(10)]


async def test_a_store_that_stays_broken_is_reported(inline, monkeypatch):
    async def full(database, connection):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(link, "UNREACHABLE_AFTER_SECONDS", 0.05)
    async with inline(saying("a")) as rt:
        monkeypatch.setattr(SQLite, "_commit", full)
        with pytest.raises(e.StoreError, match="disk is full"):
            await rt.run("go")


async def fill_the_disk(folder):
    """Runs in a process of its own, where `folder` is a small file system."""
    link.UNREACHABLE_AFTER_SECONDS = 0.05
    path, ballast = Path(folder, "runs.db"), Path(folder, "ballast")
    runtime = e.Runtime(saying("a"), store=f"sqlite:///{path}", engine="inline")
    async with runtime as rt:
        await rt.run("before", run_id="before")
        with pytest.raises(OSError, match="No space left"):
            ballast.write_bytes(bytes(8 * 2**20))
        with pytest.raises(e.StoreError, match=r"disk is full.*free space"):
            await rt.run("during")
    ballast.unlink()
    async with runtime as rt:
        assert (await (await rt.attach("before")).result()).output == "a(before)"
        assert (await rt.run("after")).output == "a(after)"
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_full_disk_is_reported_and_damages_nothing(tmp_path):
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    private = [
        "unshare",
        "--mount",
        *(["--map-root-user"] if os.geteuid() else []),
        "sh",
        "-c",
        mount,
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted in a private mount namespace here")
    script = (
        f"import asyncio, runpy; asyncio.run(runpy.run_path({__file__!r})['fill_the_disk']('{tmp_path}'))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [*private, sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


async def test_runs_of_a_newer_format_are_left_alone_and_stop_no_other(inline):
    @e.actor
    async def asking(ctx, message):
        if message == "wait":
            await ctx.pause("go_on", timeout=0.3 if ctx.run_id == "due" else None)
        await asyncio.sleep(0.6 if message == "work" else 0)
        return message

    newer = mock.patch("elenco.cluster.runtime.client.RunRequest", partial(RunRequest, format=99))
    async with inline(asking) as rt:
        old = await rt.run("wait", run_id="old", session_id="s")
        with newer, mock.patch("elenco.actors.stores.rows.FORMAT", 99):
            await rt.start("next", run_id="queued", session_id="s")
            await rt.run("wait", run_id="due")
        await (run := await rt.attach("old")).answer(old.pauses[0].id)
        assert (await run.result()).output == "wait"
        assert (await rt.run("work")).output == "work"
        with pytest.raises(e.RequestError, match="has record format 99"):
            await rt.attach("due")
        with mock.patch("elenco.actors.stores.rows.FORMAT", 99):
            assert (await (await rt.attach("queued")).result()).output == "next"
