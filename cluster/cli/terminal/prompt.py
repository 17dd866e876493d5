"""Lines from a person at a terminal, or from a pipe."""

import asyncio
import re
import sys

from rich.text import Text

from elenco.actors.errors import DefinitionError
from elenco.actors.protocol.records import Decision
from elenco.cluster.cli.terminal.pauses import pause_text
from elenco.cluster.cli.terminal.text import console, remark
from elenco.cluster.views import PauseView


class Prompt:
    def __init__(self) -> None:
        self._stdin = open(0, encoding="utf-8-sig", closefd=False)  # noqa: SIM115 (it owns no descriptor)
        self._stderr = console(sys.stderr)
        self.interactive = self._stdin.isatty()

    async def line(self, label: str) -> str | None:
        """The next line that is not blank, or None at the end of the input."""
        while True:
            if self.interactive:
                self._stderr.print(label, style="bold", end="")
            try:
                line = await asyncio.to_thread(self._stdin.readline)  # the runtime needs the loop meanwhile
            except UnicodeDecodeError:
                raise DefinitionError("it is not UTF-8 text. Save it as UTF-8.", place="stdin") from None
            if line.strip():
                return line.strip()
            if not line:
                self._stderr.print(end="\n" * self.interactive)
                return None

    async def decision(self, pause: PauseView) -> Decision | None:
        """None leaves the pause open."""
        self._stderr.print(Text(pause_text(pause), "yellow"), soft_wrap=True)
        question = pause["kind"] not in ("approval", "error") and pause["takes"] == "value"
        while line := await self.line("Your reply (n declines)> " if question else "Approve? (y/n)> "):
            if decision := decision_in(line, question=question):
                return decision
            remark("That is no decision. Write y, or n and perhaps a reason.")
            if not self.interactive:  # it was the next message, and a later `yes` is not meant for this
                break
        return None


def decision_in(line: str, *, question: bool) -> Decision | None:
    """Only a bare yes approves a tool. After "yes, but only half" it would still run in full."""
    value = line if question else None
    if refusal := re.fullmatch(r"no?(?:[\s,.:;!]+(.*))?", line, re.IGNORECASE):
        return Decision(False, refusal[1] or "", value)
    return Decision(True, "", value) if question or line.lower() in ("y", "yes") else None
