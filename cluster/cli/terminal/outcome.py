"""How a run ended: its answer on stdout, anything else on stderr, and the exit code."""

import sys
from typing import TextIO

from elenco.actors.models.chat import as_text
from elenco.cluster.cli.exits import Exit
from elenco.cluster.cli.terminal.pauses import show_pauses
from elenco.cluster.cli.terminal.text import complain, error_text, one_line, print_json, printable
from elenco.cluster.views import RunView

_MOST_FAILURES = 10


def report(run: RunView, options: str, stdout: TextIO, as_json: bool) -> Exit:
    """`options` lead `elenco answer` to the run."""
    if as_json:
        print_json(run, stdout)
    _tell_of_survived_failures(run)
    if run["status"] == "paused":
        show_pauses(run["id"], run["pauses"], options, sys.stderr)
        return Exit.PAUSED
    if run["error"]:
        complain(error_text(run["error"]), label=run["status"].replace("_", " "))
        return Exit.FAILED
    if not as_json:
        print(printable(as_text(run["output"])).removesuffix("\n"), file=stdout, flush=True)
    return Exit.COMPLETED


def _tell_of_survived_failures(run: RunView) -> None:
    """A model can answer around a failed tool, and the answer alone would hide that."""
    told = {run["error"]["message"]} if run["error"] else set()
    for failure in run["errors"]:
        if (message := failure["error"]["message"]) not in told and len(told) < _MOST_FAILURES:
            told.add(message)
            complain(
                error_text(failure["error"]), label=f"{failure['kind']} {one_line(failure['name'])} failed"
            )
