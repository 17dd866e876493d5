"""What a run waits for, and the command that answers it."""

import shlex
from collections.abc import Iterable
from typing import TextIO

from rich.text import Text

from elenco.cluster.cli.terminal.text import console, one_line, printable
from elenco.cluster.cli.terminal.tree import call_text
from elenco.cluster.serving.schemas import PauseView


def pause_text(pause: PauseView, limit: int | None = None) -> str:
    """Whoever decides has to see all the details, so they are whole unless a `limit` is given."""
    path, name, details = one_line(pause["path"]), one_line(pause["name"]), pause["details"]
    detailed = name if details is None else f"{name}: {one_line(details, limit)}"
    call = call_text(name, details, limit)
    match pause["kind"]:
        case "approval":
            return f"{path} needs approval for {call}"
        case "unknown_outcome":
            return f"{path} may have run {call} before a crash, and asks to run it again"
        case "error":
            return f"{path} asks to try again after an error in {detailed}"
        case "replay_error":
            choices = "Approving replays it again, and rejecting fails the run for good."
            return f"{path} no longer matches its code: {one_line(details, limit)} {choices}"
        case _:
            return f"{path} asks {detailed}"


def show_pauses(run: str, pauses: Iterable[PauseView], options: str, file: TextIO) -> None:
    """Print each pause, with the command that approves it."""
    screen = console(file)
    for pause in pauses:
        ids = shlex.join([run, pause["id"]])
        # An id that begins with a dash would be taken for an option.
        words = f"{options} --approve -- {ids}" if run.startswith("-") else f"{ids} {options} --approve"
        screen.print(Text.assemble(("paused: ", "bold yellow"), pause_text(pause)), soft_wrap=True)
        screen.print(printable(f"  elenco answer {words}"), soft_wrap=True)
