"""A PostgreSQL server of a benchmark's own, on loopback, with its defaults. So it syncs each commit."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from checks import BenchmarkError
from psycopg.sql import SQL, Identifier
from scratch import free_port, scratch_folder

_START_SECONDS = 60


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    password: str
    database: str = "postgres"

    @property
    def url(self) -> str:
        return f"postgresql://bench:{self.password}@127.0.0.1:{self.port}/{self.database}"

    def sql(self, statement: str) -> Any:
        """Give the first value of the result, if there is one."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall()[0][0] if cursor.description else None

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Every row of every table."""
        tables = "SELECT schemaname, relname FROM pg_stat_user_tables"
        with psycopg.connect(self.url) as connection:
            for name in connection.execute(tables).fetchall():
                yield from connection.execute(SQL("SELECT * FROM {}").format(Identifier(*name)))

    def wal_bytes(self) -> int:
        return int(self.sql("SELECT pg_current_wal_insert_lsn() - '0/0'"))

    def commits(self) -> int:
        """Only a transaction that writes takes an id. `pg_stat_database` counts reads too, and lags."""
        return int(self.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))


@contextmanager
def serving() -> Iterator[Server]:
    programs, password = binaries(), secrets.token_hex(12)
    with scratch_folder() as folder:
        options: dict[str, Any] = {"cwd": folder, "env": {"LC_ALL": "C", "PATH": os.defpath}}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, Path(folder, "password")):
                os.chown(path, user.pw_uid, user.pw_gid)
        initdb = [programs / "initdb", "-D", "data", "-U", "bench", "-E", "UTF8", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)

        port, log = free_port(), Path(folder, "log")
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr, **options) as process:
            try:
                yield _once_up(Server(process.pid, port, password), process, log)
            finally:
                process.send_signal(signal.SIGQUIT)


def _once_up(server: Server, process: subprocess.Popen[bytes], log: Path) -> Server:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psycopg.OperationalError):
            server.sql("SELECT 1")
            return server
        time.sleep(0.05)
    raise BenchmarkError(f"PostgreSQL did not start:\n{log.read_text()}")


def binaries() -> Path:
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    for initdb in on_path + sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True):
        if initdb.with_name("postgres").exists():
            return initdb.parent
    raise BenchmarkError("PostgreSQL's server is not installed. Install it, and put `initdb` on PATH.")
