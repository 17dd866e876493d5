"""A contender that did not do the work has no figures."""

import re
import sqlite3
from collections.abc import Callable, Mapping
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
    """Every schema is different, so this looks for the final answers in every cell."""
    found: set[str] = set()
    with closing(sqlite3.connect(path)) as store:
        for (table,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in store.execute(f'SELECT * FROM "{table}"'):
                found.update(re.findall(r"desk says: [\w :]+\.", repr(row)))
    for session in sessions:
        if workload.expected_answer(session) not in found:
            raise BenchmarkError(f"the answer of session {session} is not in its store.")
