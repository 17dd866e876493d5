"""What a stretch of work costs: time, CPU, memory, and the bytes that its store keeps and writes."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil
from postgres import Server
from process_tree import ProcessTree, family

_SAMPLE_SECONDS = 0.1


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    stored_mb: float
    written_mb: float
    peak_mb: float


class SQLite(NamedTuple):
    path: str

    @property
    def url(self) -> str:
        return f"sqlite:///{self.path}"

    @property
    def server_pids(self) -> list[int]:
        return []

    def stored_bytes(self) -> int:
        """The pages in use, which leaves out the write-ahead log's copies of them."""
        query = "SELECT (page_count - freelist_count) * page_size "
        query += "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        with closing(sqlite3.connect(f"file:{self.path}?mode=ro", uri=True)) as connection:
            return connection.execute(query).fetchone()[0]

    def written_bytes(self) -> int:
        written = 0
        for process in family(os.getpid()):
            with suppress(psutil.NoSuchProcess):
                written += process.io_counters().write_bytes
        return written


class PostgreSQL(NamedTuple):
    server: Server

    @property
    def url(self) -> str:
        return self.server.url

    @property
    def server_pids(self) -> list[int]:
        return [self.server.pid]

    def stored_bytes(self) -> int:
        return self.server.sql("SELECT pg_database_size(current_database())")

    def written_bytes(self) -> int:
        return self.server.wal_bytes()


class Meter:
    def __init__(self, store: SQLite | PostgreSQL) -> None:
        self.store = store
        self.costs: dict[str, Cost] = {}

    @contextmanager
    def measuring(self, part: str = "") -> Iterator[None]:
        stored, written = self.store.stored_bytes(), self.store.written_bytes()
        trees = [ProcessTree(pid) for pid in (os.getpid(), *self.store.server_pids)]
        over = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            sampling = pool.submit(_sample_memory, trees[0], over)
            began = time.perf_counter()
            try:
                yield
                seconds = time.perf_counter() - began
            finally:
                over.set()
        for tree in trees:
            tree.sample_cpu()
        self.costs[part] = Cost(
            seconds=seconds,
            cpu_seconds=max(0, sum(tree.cpu_seconds for tree in trees) - sampling.result()),
            stored_mb=(self.store.stored_bytes() - stored) / 1e6,
            written_mb=(self.store.written_bytes() - written) / 1e6,
            peak_mb=trees[0].peak_bytes / 1e6,
        )


def _sample_memory(tree: ProcessTree, over: threading.Event) -> float:
    """Gives the CPU seconds that the sampling took, which are not the work's."""
    began = time.thread_time()
    while not over.wait(_SAMPLE_SECONDS):
        tree.sample_memory()
    tree.sample_memory()
    return time.thread_time() - began
