import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elenco import DefinitionError
from elenco.cluster.serving.batch.reading import files, table
from elenco.cluster.serving.batch.reading.rows import MAX_CHARACTERS, BadRow, Row

SAMPLES = Path(__file__).parents[2] / "examples" / "batch"
CSV, JSONL = ((SAMPLES / f"questions.{suffix}").read_text("utf-8") for suffix in ("csv", "jsonl"))
EXPECTED = [
    ("q1", "Where is ord-1?", "ana"),
    ("q2", "And ord-2, the one from the café?", "ana"),
    ("q3", 'My invoice says "paid".\nIs that right?', None),
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", field="input"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(files.read(tmp_path / name, field))

    return read


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


CELLS = list(csv.reader(io.StringIO(CSV)))
SAVED = {
    "clean.csv": CSV,
    "bom-crlf.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": saved(CELLS, delimiter=";"),
    "tabs.tsv": saved(CELLS, delimiter="\t"),
    "quoted.csv": saved(CELLS, quoting=csv.QUOTE_ALL),
    "declared.csv": "sep=;\r\n\r\n" + saved(CELLS, delimiter=";"),
    "header.csv": CSV.replace("id,input,session_id", " ID , Input,Session ID "),
    "empties.csv": "\n,,,\n" + saved([[*row, "", ""] for row in CELLS]) + ",,,,\n\n",
    "pandas.csv": saved([[number or "", *row] for number, row in enumerate(CELLS)]),
    "title.csv": '"Questions, March";;\n;;\n# Exported: today\n' + saved(CELLS, delimiter=";"),
    "short.csv": CSV.rstrip(",\n"),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n \r\n"),
    "joined.ndjson": JSONL.replace("\n", "\n\ufeff"),
    "gaps.jsonl": JSONL.replace('right?"', 'right?", "session_id": NaN, "user_id": null'),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    assert [(row.id, row.input, row.session_id) for row in read(SAVED[name], name)] == EXPECTED


cell = st.text('ab ,;\t|"\n\u2028é', max_size=8).map(lambda text: f"<{text}>")


@given(st.lists(st.tuples(cell, cell), max_size=5), st.sampled_from(",;\t|"))
def test_any_cells_come_back_with_the_line_that_they_start_on(rows, separator):
    text = saved([("note", "input"), *rows], delimiter=separator, lineterminator="\n")
    starts = [2 + sum(1 + "".join(row).count("\n") for row in rows[:n]) for n in range(len(rows))]
    expected = [Row(line, row[1]) for line, row in zip(starts, rows, strict=True)]
    assert list(table.read(enumerate(io.StringIO(text), 1), "input")) == expected


def test_the_input_is_a_field_a_string_or_the_whole_row(read):
    assert read('"hi"\n{"input": {"n": 0}, "id": 7, "user_id": 3.0}', "in.jsonl") == [
        Row(1, "hi"),
        Row(2, {"n": 0}, 7, None, "3"),
    ]
    assert read("Your Question,input\nwhy,no", field="your question") == [Row(2, "why")]
    assert read("id;City\n1;Porto", field=None) == [Row(2, {"id": "1", "City": "Porto"}, "1")]


def test_an_id_may_be_any_value(read):
    ids = [1.5, True, ["a", 1], {"order": 7}, "x" * 1_000]
    rows = read("\n".join(json.dumps({"input": "hi", "id": id}) for id in ids), "in.jsonl")
    assert [row.id for row in rows] == ids
    assert len({row.digest for row in rows}) == len(ids)


def test_one_column_has_no_separator(read):
    assert [row.input for row in read('input\nHi, you; there\n"a, b"')] == ["Hi, you; there", "a, b"]


def test_a_field_may_be_long(read):
    assert read(f"id,input\n1,{'x' * 1_000_000}")[0].input == "x" * 1_000_000


BAD = {
    "not JSON": ("jsonl", b'{"input": "x"'),
    "no 'input', only 'text'": ("jsonl", b'{"text": "x"}'),
    "neither an object": ("jsonl", b"7"),
    "nests too deeply": ("jsonl", b"[" * 100_000),
    "over 4,000,000": ("jsonl", b'"' + b"x" * 2 * MAX_CHARACTERS + b'"'),
    "session_id must be": ("jsonl", b'{"input": "x", "session_id": true}'),
    "are both": ("jsonl", b'{"input": "x", "Input": "y"}'),
    "not UTF-8": ("csv", "2,café".encode("cp1252")),
    "more cells": ("csv", b"2,Hello, world"),
    "quote is not closed": ("csv", b'2,"Hello'),
    "input is empty": ("csv", b"2, "),
    "repeats the header": ("csv", b"id,input"),
}


@pytest.mark.parametrize("problem", BAD)
def test_a_bad_row_is_named_and_the_rest_are_read(read, problem):
    suffix, line = BAD[problem]
    before, after = (b'\n"a"\n', b'\n"b"') if suffix == "jsonl" else (b"id,input,\n1,a\n", b'\n3,"b"')
    first, bad, last = read(before + line + after, f"in.{suffix}")
    assert (first.input, type(bad), bad.line, last.line, last.input) == ("a", BadRow, 3, 4, "b")
    assert problem in bad.problem


REFUSED = {
    "UTF-16.*CSV UTF-8": ("in.csv", CSV.encode("utf-16")),
    "xlsx files.*CSV UTF-8": ("in.xlsx", b"PK\3\4\x14\0"),
    "a workbook": ("in.csv", b"PK\3\4\x14\0"),
    "JSON array.*jq": ("in.json", json.dumps(["a", "b"], indent=1)),
    "line 1: this object spans lines": ("in.json", json.dumps({"input": ["a"]}, indent=1)),
    "line 1: there is no 'input', only 'id', 'text'.*--input-field": ("in.csv", "id,text\n1,a"),
    "line 1: .*'Exported', 'today'.*remove what stands above": ("in.csv", f"Exported,today\n{CSV}"),
    "line 1: there is no 'input', only 'word'": ("in.csv", "word\noutput\ninput\nthroughput"),
    "line 2: a quote is left open": ("in.csv", 'input\n"' + "x" * MAX_CHARACTERS),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_read_names_the_cause(read, message):
    name, content = REFUSED[message]
    with pytest.raises(DefinitionError, match=message):
        read(content, name)


@pytest.mark.parametrize(("text", "message"), [("a,a\n1,2", "two columns are"), ("Title\na,b", "or more")])
def test_a_whole_row_loses_no_column(read, text, message):
    with pytest.raises(DefinitionError, match=message):
        read(text, field=None)
