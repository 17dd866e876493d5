"""`elenco show`: one run, as a tree."""

from contextlib import AbstractAsyncContextManager

from elenco.cluster.cli import parameters
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.cli.sources.choice import opened
from elenco.cluster.cli.sources.source import Source
from elenco.cluster.cli.terminal.runs import show_run
from elenco.cluster.cli.terminal.text import print_json


def show(
    run: parameters.RunId,
    as_json: parameters.Json = False,
    store: parameters.Store = None,
    tenant: parameters.Tenant = None,
    url: parameters.Url = None,
) -> None:
    """Show a run as a tree, with its times, tokens, retries and open pauses."""
    finish(_show(opened(store, url, tenant, read_only=True), run, as_json))


async def _show(opening: AbstractAsyncContextManager[Source], run: str, as_json: bool) -> Exit:
    async with opening as source:
        found = await source.peek(run, tree=True)
    if as_json:
        print_json(found)
    else:
        show_run(found, source.options)
    return Exit.COMPLETED
