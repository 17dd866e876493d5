"""`elenco actors`: where a gateway's actors run, and how they fare."""

from elenco.cluster.cli import parameters
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.cli.sources.choice import gateway
from elenco.cluster.cli.terminal.actors import show_actors
from elenco.cluster.cli.terminal.text import print_json


def actors(as_json: parameters.Json = False, url: parameters.Url = None) -> None:
    """List a gateway's actors, with where each runs and how long it takes."""
    finish(_list(url, as_json))


async def _list(url: str | None, as_json: bool) -> Exit:
    async with gateway(url) as source:
        topology = await source.actors()
    if as_json:
        print_json(topology)
    else:
        show_actors(topology["actors"])
    return Exit.COMPLETED
