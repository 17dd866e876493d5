"""Tables, arrays and database rows reach a model true."""

import collections
import copy
import enum
import json
import sqlite3
from dataclasses import asdict, dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from psycopg.rows import dict_row, namedtuple_row, tuple_row
from pydantic import BaseModel, Field, field_serializer
from support.scripts import calling

import elenco as e
from elenco.actors.models.chat import as_text
from elenco.actors.protocol import values


def stored(value):
    return values.decode(values.encode(value))


def parsed(text):
    """As a strict parser would, it refuses NaN and a repeated key."""

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, parse_constant=pytest.fail, object_pairs_hook=unique)


def shown(value):
    """What a model reads, which must be the same however often the value has been stored."""
    text = as_text(stored(value))
    assert text == as_text(value) == as_text(stored(stored(value)))
    return parsed(text)


def table(columns, *rows):
    return {"columns": columns, "rows": list(rows)}


SALES = pd.DataFrame({"city": ["Rome", "Rome", "Oslo"], "year": [2029, 2030, 2030], "total": [1, 2, 4]})
NANO = "2030-01-02T03:04:05.000000006"
AUTUMN = pd.date_range("2030-10-27 00:30", periods=2, freq="h", tz="UTC").tz_convert("Europe/Rome")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (SALES[:1], [{"city": "Rome", "year": 2029, "total": 1}]),
        (SALES[["total"]][2:], [{"index": 2, "total": 4}]),
        (pd.concat([SALES[["total"]][:1]] * 2), [{"index": 0, "total": 1}] * 2),
        (SALES.groupby("city").total.sum(), [{"city": "Oslo", "total": 4}, {"city": "Rome", "total": 3}]),
        (SALES.set_index("city").total[:2], [{"city": "Rome", "total": 1}, {"city": "Rome", "total": 2}]),
        (SALES.set_index(["city", "year"])[:1], [{"city": "Rome", "year": 2029, "total": 1}]),
        (SALES.set_index("city", drop=False)[["city"]][:1], table(["city", "city"], ["Rome", "Rome"])),
        (SALES[["total", "year", "total"]][:1], table(["total", "year", "total"], [1, 2029, 1])),
        (SALES[:0], table(["city", "year", "total"])),
        (SALES.set_index("city")[[]][2:], [{"city": "Oslo"}]),
        (pd.DataFrame(), table([])),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), table([1, "1"], [1, 2])),
        (
            SALES.pivot(index="city", columns="year", values="total"),
            {"column_levels": ["year"], **table(["city", 2029, 2030], ["Oslo", None, 4], ["Rome", 1, 2])},
        ),
        (
            SALES.groupby("city").agg({"total": ["min", "max"]})[1:],
            table(["city", ["total", "min"], ["total", "max"]], ["Rome", 1, 2]),
        ),
        (SALES.total, {"total": [1, 2, 4]}),
        (SALES[["year", "total"]].max(), {"year": 2030, "total": 4}),
        (pd.Series([1, 2], [np.nan] * 2), [{"index": None, "value": 1}, {"index": None, "value": 2}]),
        (pd.Series([1, 2], AUTUMN), {"2030-10-27T02:30:00+02:00": 1, "2030-10-27T02:30:00+01:00": 2}),
        (pd.Series([1, 2], pd.to_datetime([NANO, NANO[:-1] + "7"])), {NANO: 1, NANO[:-1] + "7": 2}),
        (pd.DataFrame({"id": [2**53 + 1], "share": [0.5]}), [{"id": 2**53 + 1, "share": 0.5}]),
        ({"sales": [SALES[["total"]][:1]]}, {"sales": [[{"total": 1}]]}),
        (SALES.city.unique(), ["Rome", "Oslo"]),
        (SALES.set_index(["city", "year"]).index[:1], [["Rome", 2029]]),
        ([{"count": pd.NA, "due": pd.NaT}], [{"count": None, "due": None}]),
    ],
)
def test_a_pandas_table_keeps_its_rows_and_names(value, expected):
    assert shown(value) == expected


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        (2**53 + 1, "Int64", 2**53 + 1),
        (2**70, object, 2**70),
        (True, "boolean", True),
        ("a", "str", "a"),
        (float("-inf"), "float64", "-Infinity"),
        *((19.99, kind, 19.99) for kind in ("float32", "Float32", "float32[pyarrow]", "Sparse[float32]")),
        (Decimal("1.10"), object, "1.10"),
        ("a", "category", "a"),
        (NANO, "datetime64[ns]", NANO),
        (NANO, "datetime64[ns, Asia/Tokyo]", f"{NANO}+09:00"),
        ("2030-01-02", "datetime64[s]", "2030-01-02T00:00:00"),
        (pd.Timedelta(-1), "timedelta64[ns]", "-PT0.000000001S"),
        (pd.Timedelta(days=400, minutes=1), "timedelta64[ns]", "P400DT1M"),
        ("2030Q1", "period[Q]", "2030Q1"),
        (pd.Interval(0.0, 1.5), "category", "(0.0, 1.5]"),
    ],
)
def test_a_pandas_column_keeps_its_values_and_its_gaps(cell, kind, expected):
    column = pd.Series([cell, None], dtype=kind)
    assert shown(column.to_frame("a")) == [{"a": expected}, {"a": None}]
    assert [row["a"] for row in shown(column.to_frame("a").set_axis([7, 7]))] == [expected, None]


RECORDS = np.array([(1, 0.1, "2030-01-02")], [("id", "i4"), ("share", "f4"), ("day", "M8[D]")])
RECORD = {"id": 1, "share": 0.1, "day": "2030-01-02"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([[0.1, np.nan]], "f4"), [[0.1, "NaN"]]),
        (np.zeros((2, 0), "f4"), [[], []]),
        (np.array(0.1, "f2"), 0.1),
        (np.array([NANO, "2030-01-02", "NaT"], "M8[ns]"), [NANO, "2030-01-02T00:00:00", None]),
        ([np.datetime64("2030-01"), np.datetime64("12030-01-02")], ["2030-01", "12030-01-02"]),
        (np.array([1, 10**9, "NaT"], "m8[ns]"), ["PT0.000000001S", "PT1S", None]),
        ([np.timedelta64(2, "M")], ["2 months"]),
        ([np.uint64(2**64 - 1), np.True_, np.str_("a"), np.longdouble(2)], [2**64 - 1, True, "a", 2]),
        (np.complex64(0.1j), "0.1j"),
        (RECORDS, [RECORD]),
        (RECORDS[0], RECORD),
        (RECORDS.reshape(1, 1), [[RECORD]]),
        (RECORDS.view(np.recarray), [RECORD]),
        (np.ma.array(RECORDS, mask=[(0, 1, 0)]), [RECORD | {"share": None}]),
        (np.ma.array(RECORDS, mask=[(0, 1, 0)])[0], RECORD | {"share": None}),
        (np.ma.array([0.1, 2], "f4", mask=[0, 1]), [0.1, None]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    ],
)
def test_numpy(value, expected):
    assert shown(value) == expected


@pytest.mark.parametrize("library", [lambda table: table, pl.from_arrow], ids=["pyarrow", "polars"])
@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        (float("nan"), pa.float64(), "NaN"),
        (19.99, pa.float32(), 19.99),
        (Decimal("1.10"), pa.decimal128(5, 2), "1.10"),
        (date(2030, 1, 2), pa.date32(), "2030-01-02"),
        (-1, pa.timestamp("ns"), "1969-12-31T23:59:59.999999999"),
        (1, pa.timestamp("ns", "Asia/Tokyo"), "1970-01-01T09:00:00.000000001+09:00"),
        (1, pa.duration("ns"), "PT0.000000001S"),
        (1, pa.time64("ns"), "00:00:00.000000001"),
        (0, pa.time64("ns"), "00:00:00"),
        ([{"x": 0.1}], pa.list_(pa.struct({"x": pa.float32()})), [{"x": 0.1}]),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a"),
    ],
)
def test_polars_and_pyarrow(library, cell, kind, expected):
    frame = library(pa.table({"a": pa.array([cell, None], kind)}))
    assert shown(frame) == [{"a": expected}, {"a": None}]
    assert shown(frame["a"]) == [expected, None]
    assert shown(frame[:0]) == table(["a"])


def test_an_arrow_map_and_repeated_names():
    prices = pa.array([[("tea", 0.1)]], pa.map_(pa.string(), pa.float32()))
    assert shown(pa.table([prices, [1]], names=["a", "a"])) == table(["a", "a"], [[["tea", 0.1]], 1])


QUERIES = pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT 1 AS id, NULL AS name", [{"id": 1, "name": None}]),
        ("SELECT 1 AS id, 2 AS id UNION ALL SELECT 3, 4", table(["id", "id"], [1, 2], [3, 4])),
    ],
)


def sqlite(query, row_factory=None):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = row_factory
    return connection.execute(query)


async def sqlite_on_the_loop(query):
    return sqlite(query)


def alchemy(query):
    return sqlalchemy.create_engine("sqlite://").connect().execute(sqlalchemy.text(query))


@pytest.fixture
def told(ask):
    async def told(function):
        result, _ = await ask(calling(e.call_tool("get")), tools=[e.tool(lambda: function(), name="get")])
        return parsed(result.output)

    return told


@QUERIES
@pytest.mark.parametrize(
    "run",
    [
        sqlite,
        sqlite_on_the_loop,
        lambda query: sqlite(query, sqlite3.Row),
        lambda query: sqlite(query, sqlite3.Row).fetchall(),
        alchemy,
        lambda query: alchemy(query).all(),
        lambda query: alchemy(query).mappings().all(),
    ],
)
async def test_database_rows_keep_their_column_names(told, run, query, expected):
    assert await told(lambda: run(query)) == expected


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_psycopg_rows(told, store):
    query, expected = (
        "SELECT 1.10 AS total, DATE '2030-01-02' AS day",
        [{"total": "1.10", "day": "2030-01-02"}],
    )
    for rows in (tuple_row, dict_row, namedtuple_row):
        with psycopg.connect(store, row_factory=rows) as connection:
            assert await told(lambda: connection.execute(query)) == expected
    async with await psycopg.AsyncConnection.connect(store) as connection:
        assert await told(lambda: connection.execute(query)) == expected
        assert await told(lambda: connection.execute(f"{query} WHERE false")) == table(["total", "day"])


class Sku(str):
    def __str__(self):
        return "<sku>"


class Cents(int):
    def __str__(self):
        return "<cents>"


class Size(str, enum.Enum):  # noqa: UP042
    SMALL = "s"


Point = collections.namedtuple("Point", "x y")


@dataclass
class Report:
    body: Any


class Reading(BaseModel):
    level: float = Field(0, serialization_alias="Level")
    details: Any = None
    card: str = "4111"

    @field_serializer("card", when_used="json")
    def masked(self, card):
        return "****"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([Point(1, 2)], [{"x": 1, "y": 2}]),
        (Report(SALES[["total"]][:1]), {"body": [{"total": 1}]}),
        ({1: "a", date(2030, 1, 2): "b"}, {"1": "a", "2030-01-02": "b"}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({("a,b", "c"): 1, ("a", "b,c"): 2}, [[["a,b", "c"], 1], [["a", "b,c"], 2]]),
        ({"hash": b"\xff", "day": date(2030, 1, 2)}, {"hash": r"b'\xff'", "day": "2030-01-02"}),
        ([float("nan"), float("inf"), "\ud800"], ["NaN", "Infinity", r"\ud800"]),
        ([Sku("a-1"), Cents(5), Size.SMALL], ["a-1", 5, "s"]),
        ([timedelta(days=366), timedelta(), timedelta(seconds=-90.5)], ["P366D", "PT0S", "-PT1M30.5S"]),
        (datetime(1900, 1, 1, tzinfo=timezone(timedelta(seconds=61))), "1900-01-01T00:00:00+00:01:01"),
        ({"chart": e.Image(b"\x89PNG", name="a.png")}, {"chart": "Image('a.png')"}),
        (
            Reading(level=float("inf"), details=[float("nan"), {1: "a", "1": "b"}]),
            {"Level": "Infinity", "details": ["NaN", [[1, "a"], ["1", "b"]]], "card": "****"},
        ),
    ],
)
def test_what_json_has_no_form_for(value, expected):
    assert shown(value) == expected


def test_text_is_shown_as_what_it_holds():
    assert f"{as_text(Size.SMALL)} {as_text(Sku('a-1'))}" == "s a-1"


def test_a_model_keeps_the_nanoseconds_of_a_timestamp():
    assert parsed(as_text(stored(Reading(details=pd.Timestamp(NANO)))))["details"] == NANO


labels = st.sampled_from(["a", "b", "1", 1, 2])
cells = st.none() | st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(labels, max_size=3), st.lists(labels, max_size=4), st.data())
def test_any_frame_can_be_rebuilt_from_what_the_model_reads(columns, index, data):
    rows = [[data.draw(cells) for _ in columns] for _ in index]
    frame = pd.DataFrame(rows, pd.Index(index, object, name="key"), pd.Index(columns, object), dtype=object)
    if isinstance(read := shown(frame), list):
        read = table(list(read[0]), *(list(row.values()) for row in read))
    assert read == table(["key", *columns], *([label, *row] for label, row in zip(index, rows, strict=True)))


@given(st.integers(-(2**62), 2**62))
def test_any_instant_and_duration_can_be_read_back_to_the_nanosecond(count):
    for kind, read in ((pa.timestamp("ns"), pd.Timestamp), (pa.duration("ns"), pd.Timedelta)):
        array = pa.array([count], kind)
        for column in (array, array.to_numpy(), array.to_pandas(), pl.Series(array)):
            assert read(shown(column)[0]).value == count


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_any_float32_can_be_read_back(number):
    array = np.array([number], "f4")
    for column in (array, pa.array(array), pl.Series(array)):
        assert np.float32(shown(column)[0]) == array[0]


@given(st.dictionaries(st.sampled_from([1, "1", None, "null", 1.5, "1.5", b"1", (1,), "a"]), st.integers()))
def test_no_entry_of_a_dict_is_merged_with_another(entries):
    read = shown(entries)
    assert list(read.values() if isinstance(read, dict) else (cell for _, cell in read)) == [
        *entries.values()
    ]


def test_a_program_gets_the_shape_of_to_dict_unless_that_would_lose_something():
    for value in (SALES, SALES.set_index(["city", "year"]), SALES.groupby("city").total.sum(), SALES[:0]):
        assert stored(value) == value.to_dict()
    repeated = stored(SALES.set_index("city"))
    assert [dict(row) for row in repeated] == SALES.to_dict("records")


def test_what_comes_back_can_be_copied_as_a_list_or_a_dict_can():
    back = stored([SALES, SALES.total, SALES.set_index("city")])
    assert asdict(Report(back)) == {"body": back}
    assert as_text(copy.deepcopy(back)) == as_text(back)


def test_a_row_is_a_list_that_also_answers_to_names():
    row = stored(sqlite("SELECT 1 AS id, 2 AS id, 'tea' AS item", sqlite3.Row).fetchone())
    assert (row, row[0], row["item"]) == ([1, 2, "tea"], 1, "tea")
    with pytest.raises(KeyError, match="2 of the columns"):
        row["id"]


def test_a_table_that_a_program_has_changed_is_shown_as_it_now_is():
    frame, rows = stored(SALES[:1]), stored(pl.DataFrame({"a": [1]}))
    del frame["city"]
    assert shown(frame) == [{"year": 2029, "total": 1}]
    frame["note"] = "draft"
    assert shown(frame) == {"year": {"0": 2029}, "total": {"0": 1}, "note": "draft"}
    rows.append("and more")
    assert shown(rows) == [{"a": 1}, "and more"]


@pytest.mark.parametrize(
    ("value", "fact"),
    [
        (pl.LazyFrame({"a": [1]}), "LazyFrame"),
        (pd.Series([object()]), "object"),
        ({None: 1, pd.NA: 2}, "several keys would come back as None"),
        (np.broadcast_to(0, (10**6, 10**6)), "1,000,000,000,000 cells"),
    ],
    ids=["lazy", "opaque", "merged", "huge"],
)
def test_what_cannot_be_shown_truly_is_refused(value, fact):
    with pytest.raises(e.BadValue, match=f"cannot be stored: it holds .*{fact}"):
        values.encode(value)


async def test_a_table_keeps_its_names_through_a_step_state_and_a_message(inline):
    reader = e.Agent("reader", model=e.ScriptedModel(lambda prompt: prompt.user))

    @e.actor(members=[reader])
    async def desk(ctx, message):
        await ctx.state.append("sums", await ctx.step("sum", SALES.groupby("city").total.sum))
        return await ctx.ask(reader, (await ctx.state.get("sums"))[0])

    async with inline(desk) as rt:
        assert (await rt.run("go")).output == '[{"city":"Oslo","total":4},{"city":"Rome","total":3}]'
