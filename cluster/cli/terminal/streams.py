"""Keeps stdout for a command's answer."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever else is printed from now on, even by a tool's subprocess, goes to stderr.

    It is never given back, because an app can also print while the process exits.
    """
    sys.stdout.flush()
    descriptor = os.dup(sys.stdout.fileno())
    with os.fdopen(descriptor, "w", encoding=sys.stdout.encoding, errors="backslashreplace") as stdout:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        if isinstance(sys.stderr, io.TextIOWrapper):
            # Under PYTHONUNBUFFERED, our lines would land between a tool's text and its line's end.
            sys.stderr.reconfigure(line_buffering=True, write_through=False)
        sys.stdout = sys.stderr
        yield stdout
