"""`elenco runs`: lists runs."""

from contextlib import AbstractAsyncContextManager
from typing import Annotated

import typer

from elenco.actors.client.queries import MAX_PAGE
from elenco.actors.protocol.runs import Status
from elenco.cluster.cli import parameters
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.cli.sources.choice import opened
from elenco.cluster.cli.sources.source import Source
from elenco.cluster.cli.terminal.runs import show_runs
from elenco.cluster.cli.terminal.text import print_json, remark
from elenco.cluster.serving.schemas import ListedRun


def runs(
    status: Annotated[Status | None, typer.Option(help="Only runs in this state.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session's runs.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = 20,
    as_json: parameters.Json = False,
    store: parameters.Store = None,
    tenant: parameters.Tenant = None,
    url: parameters.Url = None,
) -> None:
    """List runs, newest first."""
    finish(_list(opened(store, url, tenant, read_only=True), status, session, limit, as_json))


async def _list(
    opening: AbstractAsyncContextManager[Source],
    status: Status | None,
    session: str | None,
    limit: int,
    as_json: bool,
) -> Exit:
    found: list[ListedRun] = []
    after = None
    async with opening as source:
        while room := min(limit - len(found), MAX_PAGE):
            page, after = await source.runs(status=status, session=session, after=after, limit=room)
            found += page
            if after is None:
                break
    if as_json:
        print_json(found)
    elif found:
        show_runs(found)
    else:
        remark("There are no such runs." if status or session else "There are no runs.")
    if after is not None:
        remark("There are older runs. Raise --limit to see them.")
    return Exit.COMPLETED
