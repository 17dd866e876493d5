"""A run as it happens: a line on stderr for each delegation and tool call, and text as it is written."""

import sys
from typing import Self, TextIO

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from elenco.actors.client.events import Event
from elenco.cluster.cli.terminal.text import console, one_line, printable
from elenco.cluster.cli.terminal.tree import call_text

_DETAIL = 200  # characters of a task or of a tool's arguments
_DELEGATION = "delegate_task_to_member"  # such a call is shown as the members that it asks


class EventView:
    """Streamed text is a draft: a retry can withdraw it, and a tool call can follow it.

    So it is drawn only on a terminal, where it can be erased, and the answer is printed in its place.
    """

    def __init__(self, stdout: TextIO) -> None:
        self._stderr = console(sys.stderr)
        self._screen = self._stderr if self._stderr.is_interactive else console(stdout)
        self._drafts: dict[str, tuple[str, str]] = {}  # by position: the actor's path, and its text
        self._paths: dict[str, str] = {}  # by call
        self._spinner = Spinner("dots", Text("starting", "dim"))
        shared = self._screen is self._stderr  # then what tools print has to go above the drafts
        self._live = Live(
            self,
            console=self._screen,
            transient=True,
            refresh_per_second=15,
            redirect_stdout=shared,
            redirect_stderr=shared,
        )

    def __enter__(self) -> Self:
        if self._screen.is_interactive and self._screen.file.isatty():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._live.stop()

    def show(self, event: Event) -> None:
        if event.type == "text_delta":
            _, earlier = self._drafts.get(event.position, ("", ""))
            self._drafts[event.position] = event.path, earlier + event.text
            return
        self._drafts.pop(event.position, None)  # its step has ended, begun again or withdrawn its text
        if event.type == "actor_started":
            self._paths[event.call] = event.path
            self._spinner.update(text=Text("working", "dim"))
        if line := self._describe(event):
            self._stderr.print(Text.assemble((line[0], "cyan"), " ", (line[1], "dim")), soft_wrap=True)

    def _describe(self, event: Event) -> tuple[str, str] | None:
        """Who, and what they did."""
        match event.type:
            case "actor_started" if event.parent:
                member = event.path.rpartition("/")[2]
                return self._paths[event.parent], f"asks {member}: {one_line(event.data, _DETAIL)}"
            case "run_queued":
                return "queued", "behind an earlier run of this session, which is unfinished or paused"
            case "tool_started" if not event.name.startswith(_DELEGATION):
                return event.path, f"calls {call_text(event.name, event.data, _DETAIL)}"
            case "tool_finished" if event.error:
                return event.path, f"got an error from {event.name}: {one_line(event.error.message, _DETAIL)}"
            case "tool_refused":
                return event.path, f"made a bad call: {one_line(event.data['reason'], _DETAIL)}"
        return None

    def __rich_console__(self, screen: Console, options: ConsoleOptions) -> RenderResult:
        """The ends of the drafts: lines that scrolled off the screen could not be erased."""
        drafts = list(self._drafts.values())  # this runs on another thread
        if not drafts:
            yield self._spinner
        room = max(1, options.size.height - 2)
        for path, text in drafts[:room]:
            height = max(1, room // len(drafts))
            tail = printable(text[-height * options.max_width :].removesuffix("\r"))
            draft = Text.assemble((f"{path}: ", "cyan") if "/" in path else "", tail)
            yield from draft.wrap(screen, options.max_width)[-height:]
