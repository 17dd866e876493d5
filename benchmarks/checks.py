"""A contender that did not do the work has no figures."""

import base64
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import workload


class BenchmarkError(Exception):
    """A contender did not do the work."""


def check_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise BenchmarkError(f"{what} is {found!r:.200}, not {expected!r:.200}.")


def check_answers(answers: Mapping[int, object], sessions: range, expected: Callable[[int], str]) -> None:
    for session in sessions:
        if (answer := answers.get(session)) != expected(session):
            raise BenchmarkError(f"session {session} answered {answer!r}, not {expected(session)!r}.")


def check_calls(calls: Mapping[int, int], sessions: range) -> None:
    for session in sorted({*sessions, *calls}):
        expected = workload.CALLS_PER_SESSION if session in sessions else 0
        if (made := calls.get(session, 0)) != expected:
            raise BenchmarkError(f"session {session} made {made} model calls, not {expected}.")


def check_store(path: Path, sessions: range) -> None:
    with closing(sqlite3.connect(path)) as store:
        tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        check_rows(
            (row for (table,) in tables for row in store.execute(f'SELECT * FROM "{table}"')), sessions
        )


def check_rows(rows: Iterable[Sequence[object]], sessions: range) -> None:
    """Every schema is different, so this looks for the final answers in every cell."""
    found: set[str] = set()
    for row in rows:
        found.update(re.findall(r"desk says: [\w :]+\.", repr([*map(_without_base64, row)])))
    for session in sessions:
        if workload.expected_answer(session) not in found:
            raise BenchmarkError(f"the answer of session {session} is not in its store.")


def _without_base64(cell: object) -> object:
    """DBOS stores its values so."""
    try:
        return base64.b64decode(cell, validate=True) if isinstance(cell, str) else cell
    except ValueError:
        return cell
