"""A PostgreSQL server of the tests' own, which listens only on a socket in a temporary folder."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg


def binaries():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    return next((path.parent for path in on_path + debian if path.with_name("postgres").exists()), None)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


class Server:
    def __init__(self, binaries, folder):
        self.password = secrets.token_hex(12)
        self._binaries = binaries
        self._folder = folder
        self._numbers = itertools.count()
        self._process = None
        self._options = {"cwd": folder, "env": {"LC_ALL": "C", "PATH": os.defpath}}
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        options = [
            "-D",
            "data",
            "-U",
            "tester",
            "-E",
            "UTF8",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "--no-sync",
        ]
        subprocess.run(
            [binaries / "initdb", *options], check=True, stdout=subprocess.DEVNULL, **self._options
        )

    def url(self, database):
        return f"postgresql://tester:{self.password}@/{database}?host={self._folder}&port=5432"

    @contextmanager
    def database(self, options=""):
        name = f"test{next(self._numbers)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            sql(self.url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        # The tests crash the server and never the machine, so nothing has to reach the disk.
        options = ["-D", "data", "-k", self._folder, "-p", "5432", "-h", "", "-c", "fsync=off"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._binaries / "postgres", *options], stderr=log, **self._options
            )
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                sql(self.url("postgres"), "SELECT 1")
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    @contextmanager
    def down(self):
        self.crash()
        try:
            yield
        finally:
            self.start()


@contextmanager
def serving(binaries):
    with tempfile.TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:  # a socket's path must be short
        server = Server(binaries, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()
