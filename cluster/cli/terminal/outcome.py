"""How a run ended: its answer on stdout, anything else on stderr, and the exit code."""

import sys
from typing import TextIO

from elenco.actors.models.chat import as_text
from elenco.cluster.cli.exits import Exit
from elenco.cluster.cli.terminal.pauses import show_pauses
from elenco.cluster.cli.terminal.text import complain, error_text, print_json, printable
from elenco.cluster.views import RunView


def report(run: RunView, options: str, stdout: TextIO, as_json: bool) -> Exit:
    """`options` lead `elenco answer` to the run."""
    if as_json:
        print_json(run, stdout)
    if run["status"] == "paused":
        show_pauses(run["id"], run["pauses"], options, sys.stderr)
        return Exit.PAUSED
    if run["error"]:
        complain(error_text(run["error"]), label=run["status"].replace("_", " "))
        return Exit.FAILED
    if not as_json:
        print(printable(as_text(run["output"])).removesuffix("\n"), file=stdout, flush=True)
    return Exit.COMPLETED
