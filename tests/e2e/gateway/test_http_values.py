"""Values and errors reach a caller true, and the app's source stays private."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import pytest
from pydantic import BaseModel, Field
from support.scripts import desk

import elenco as e


class Tally(BaseModel):
    by_key: dict[Any, float] = Field(serialization_alias="byKey")


def rows(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchall()


SALES = pd.DataFrame({"cents": [5, None]}, index=pd.Index(["ana", "bo"], name="who"))
VALUES = {
    "ordinary": (
        {"a": [1, 2.5, None, (True, "é")], 2: b"x"},
        {"a": [1, 2.5, None, [True, "é"]], "2": "eA=="},
    ),
    "keys alike": ({1: "number", "1": "text"}, [[1, "number"], ["1", "text"]]),
    "tuple keys": ({(1, "a"): 2}, [[[1, "a"], 2]]),
    "infinity": ([float("inf"), float("-inf")], ["Infinity", "-Infinity"]),
    "a year": (timedelta(days=365), "P365D"),
    "model": (Tally(by_key={"a": 1}), {"by_key": {"a": 1}}),
    "model's keys": (Tally(by_key={1: 1, "1": float("inf")}), {"by_key": [[1, 1], ["1", "Infinity"]]}),
    "row": (rows("SELECT 7 AS id")[0], {"id": 7}),
    "rows": (rows("SELECT 7 AS id UNION SELECT 8"), [{"id": 7}, {"id": 8}]),
    "join": (rows("SELECT 7 AS id, 8 AS id"), {"columns": ["id", "id"], "rows": [[7, 8]]}),
    "frame": (SALES, [{"who": "ana", "cents": 5}, {"who": "bo", "cents": None}]),
    "repeated index": (SALES.iloc[[0, 0]], [{"who": "ana", "cents": 5}] * 2),
}


async def test_no_entry_or_column_name_is_lost(served):
    @e.actor
    async def root(ctx, name):
        await ctx.state.set("kept", VALUES[name][0])
        return VALUES[name][0]

    async with served(root) as http:
        for number, (name, (_, expected)) in enumerate(VALUES.items()):
            run = await http.run(name, session_id=str(number))
            session = await http.read(f"/v1/sessions/{number}")
            assert [run["output"], session["history"][0]["output"], session["state"]["kept"]] == [
                expected
            ] * 3


@pytest.mark.parametrize("path", ["/v1/runs/job", "/v1/runs/job/events"])
async def test_a_tools_bug_is_reported_without_its_file_and_is_logged(served, caplog, path):
    def lookup(order_id: str) -> str:
        return {}[order_id]

    async with served(desk(lookup)) as http:
        run = await http.run("o-1", run_id="job")
        sent = json.dumps(run) + (await http.get(path)).text
    [failure] = run["errors"]
    assert (run["status"], failure["path"], failure["name"]) == ("completed", "desk/orders", "lookup")
    assert failure["error"] == {"type": "ActorError", "message": "KeyError: 'o-1'", "place": "desk/orders"}
    assert Path(__file__).name not in sent and "Traceback" not in sent
    assert Path(__file__).name in caplog.text


async def test_history_says_how_each_turn_ended(served):
    @e.actor
    async def clerk(ctx, message):
        if message == "cancelled":
            await ctx.pause("proceed")
        if message != "completed":
            raise (ValueError if message == "failed" else e.LimitReached)("no")
        return "done"

    endings = {"failed": None, "cancelled": None, "limit_reached": None, "completed": "done"}
    async with served(clerk) as http:
        for name in endings:
            await http.run(name, run_id=name, session_id="s")
            await http.post(f"/v1/runs/{name}/cancel")
        history = (await http.read("/v1/sessions/s"))["history"]
    assert history == [{"input": name, "output": output, "status": name} for name, output in endings.items()]
