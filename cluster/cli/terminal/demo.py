"""The demo's report."""

import statistics
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from elenco.actors.client.result import Result
from elenco.cluster.cli.terminal.text import console, one_line
from elenco.cluster.cli.terminal.tree import tree_lines
from elenco.cluster.devtools.demo.crowd import Visit
from elenco.cluster.runtime.engines.engine import ActorInfo
from elenco.cluster.serving.schemas import run_view

_LABEL_COLUMNS = 13


class DemoView:
    """Prints each part of `elenco demo` on stdout."""

    def __init__(self) -> None:
        self._console = console(sys.stdout)

    def introduce(self, sessions: int, real_model: str | None, latency: float) -> None:
        """Say what is about to run, and whether the model is real."""
        crowd = f"{sessions:,} sessions at once" if sessions > 1 else "1 session"
        self._console.print(f"Elenco demo: a nested help-desk team serves {crowd}.", style="bold")
        if real_model:
            self._console.print(f"The model is {one_line(real_model)}.")
        else:
            self._console.print(
                f"The model is simulated: a local HTTP server that replies by rule in {latency} s.",
                style="yellow",
            )
            self._console.print("Ray, the agents and the store are real. For a real model, pass --model.")

    def show_run(self, result: Result, actors: Sequence[ActorInfo]) -> None:
        """Print one run's question, call tree and answer."""
        if (tree := run_view(result, tree=True)["tree"]) is None:
            return
        self._heading(f"One run, of session {result.session_id}")
        self._rows({"Question": one_line(tree["input"])})
        self._console.print()
        for line in tree_lines(tree, actors, ascii_only=self._console.options.ascii_only):
            self._console.print(Text("  ") + line, no_wrap=True, overflow="ellipsis")
        if result.status == "completed":
            self._console.print()
            self._rows({"Answer": one_line(result.output) or "(the model gave an empty reply)"})

    def show_totals(
        self, visits: Sequence[Visit], seconds: float, actors: Sequence[ActorInfo], *, simulated: bool
    ) -> None:
        """Print the times, calls and tokens of all sessions."""
        failed = sum(visit.error is not None for visit in visits)
        times = [visit.seconds for visit in visits]
        usages = [visit.result.usage for visit in visits]
        nodes = [node for visit in visits for node in visit.nodes]
        kinds = Counter(node.kind for node in nodes)
        tools = sum(node.kind == "tool" and not node.children for node in nodes)
        read, written = sum(each.input_tokens for each in usages), sum(each.output_tokens for each in usages)
        hosts = {actor.pid for actor in actors if actor.kind == "actor"}
        state = ", ".join(str(actor.pid) for actor in actors if actor.kind == "state")
        self._heading("Totals")
        self._rows(
            {
                "Sessions": f"{len(visits) - failed:,} completed, {failed:,} failed, in {seconds:.1f} s",
                "Each took": f"{statistics.median(times):.1f} s at the median, {max(times):.1f} s at most",
                "Calls": f"{sum(each.model_calls for each in usages):,} to the model, "
                f"{kinds['actor'] - len(visits):,} to members, {tools:,} to tools",
                "Tokens": f"{read:,} in, {written:,} out{' (simulated: a word is a token)' * simulated}",
                "Processes": f"{len(hosts)} for the agents, and the state actor (pid {state})",
            }
        )

    def _heading(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def _rows(self, rows: dict[str, str]) -> None:
        for name, value in rows.items():
            for number, line in enumerate(
                textwrap.wrap(value, max(20, self._console.width - _LABEL_COLUMNS))
            ):
                label = "" if number else f"  {name}"
                self._console.print(Text.assemble((label.ljust(_LABEL_COLUMNS), "dim"), line))
