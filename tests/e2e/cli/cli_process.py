"""Runs the `elenco` command as a user does, and finds the processes that it leaves."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-P", "-m", "elenco.cluster.cli"]


@dataclass
class Shell:
    folder: Path

    def write(self, source, name="app.py"):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("import elenco as e\n" + textwrap.dedent(source).lstrip("\n"))

    def start(self, *arguments, **options):
        # Rich reads these to decide whether it has a terminal.
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("FORCE_COLOR", "TTY_", "COLUMNS"))}
        environment = plain | {"TERM": "xterm"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [*COMMAND, *arguments], cwd=self.folder, env=environment, text=True, process_group=0, **options
        )

    def elenco(self, *arguments, stdin=None):
        with self.start(*arguments, stdin=None if stdin is None else subprocess.PIPE) as process:
            try:
                output = process.communicate(stdin, timeout=150)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def watched(self, sign, *arguments):
        """The ended command, and the processes that it had when a line of stderr began with `sign`."""
        with self.start(*arguments) as process:
            try:
                next((line for line in process.stderr if line.startswith(sign)), None)
                children = psutil.Process(process.pid).children(recursive=True)
                output = process.communicate(timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output), children

    def ask(self, question="hello", *options, app="app.py:root"):
        return self.elenco("run", app, question, "--engine", "inline", *options)


def running(processes):
    """Those that have not ended. An orphan can stay a zombie in a container."""
    alive = []
    for process in processes:
        try:
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
        except psutil.NoSuchProcess:
            pass
    return alive
