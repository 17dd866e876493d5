"""`elenco graph`: draws the user's topology without running it."""

from typing import Annotated

import typer

from elenco.cluster.cli.loading import load
from elenco.cluster.cli.terminal.streams import reserved_stdout


def graph(
    app: Annotated[str, typer.Argument(help="The actor to draw: app.py:name or module:name.")],
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """Draw your own agent or team as a tree. This needs no key and starts nothing."""
    with reserved_stdout() as stdout:
        root = load(app)
        print(root.to_mermaid() if mermaid else root.to_tree(), file=stdout, flush=True)
