"""A store of each format holds a finished, a paused and an interrupted run. All must open and resume."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from support import stored

from elenco.actors.stores import postgres, schema, urls


def restore(fixture, url):
    if not urls.is_server(url):
        (path := Path(url.removeprefix("sqlite:///"))).parent.mkdir()
        shutil.copy(fixture, path)
        return
    with closing(sqlite3.connect(f"file:{fixture}?immutable=1", uri=True)) as source:
        [(version,)] = source.execute("PRAGMA user_version")
        with mock.patch.object(schema, "VERSION", version), mock.patch.object(postgres, "VERSION", version):
            target = urls.connect(url)
        with closing(target), target.transaction():
            assert target.execute("TABLE elenco_format") == [(version,)]
            for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                for row in source.execute(f"SELECT * FROM {table}"):
                    target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
async def test_every_format_opens_whole_and_resumes(version, store, inline):
    restore(stored.FOLDER / f"v{version}.db", store)
    async with inline(stored.topology()) as rt:
        assert {run.id for run in (await rt.runs()).items} == set(stored.RUNS)
        finished, paused, interrupted = [await rt.attach(name) for name in stored.RUNS]
        assert (await finished.result()).output == "finished shipped"
        assert await rt.state("finished") == {"seen": [stored.SAMPLE]}
        await paused.answer((await paused.result()).pauses[0].id, value="late")
        assert (await paused.result()).output == "paused late"
        assert (await interrupted.result()).output == "interrupted shipped"
        assert await rt.state("interrupted") == {"seen": [stored.SAMPLE]}
        assert "finished shipped" in (await rt.run("recall", session_id="finished")).output
