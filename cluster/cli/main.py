"""The entry point: it lists the commands, and turns an error into one line and an exit code."""

import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from elenco.actors.errors import DefinitionError, ElencoError
from elenco.cluster.cli.commands.demo import demo
from elenco.cluster.cli.commands.graph import graph
from elenco.cluster.cli.commands.loadtest import loadtest
from elenco.cluster.cli.commands.mock_model import mock_model
from elenco.cluster.cli.commands.retire import retire
from elenco.cluster.cli.commands.run import run
from elenco.cluster.cli.commands.serve import serve
from elenco.cluster.cli.exits import Exit, abandon_stuck_threads
from elenco.cluster.cli.terminal.text import complain

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(run)
app.command()(serve)
app.command()(retire)
app.command()(graph)
app.command()(loadtest)
app.command()(mock_model)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"elenco {metadata.version('elenco')}")
        raise typer.Exit


@app.callback()
def _elenco(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run teams of LLM agents as Ray actors, durably."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has every character
    try:
        _run_command()
    except SystemExit as ending:
        abandon_stuck_threads(ending.code if isinstance(ending.code, int) else Exit.FAILED)
        raise


def _run_command() -> None:
    try:
        app(prog_name="elenco")
    except (ElencoError, OSError) as error:  # such as a full disk under stdout
        complain(error)
        sys.exit(Exit.USAGE if isinstance(error, DefinitionError) else Exit.FAILED)
