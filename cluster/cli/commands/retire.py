"""`elenco retire`: stop the actors that gateways leave on a cluster."""

import asyncio
import json
from typing import Annotated

import typer

from elenco.actors.errors import NotFound, require_seconds
from elenco.cluster.cli.exits import Exit, finish


def retire(
    name: Annotated[str, typer.Argument(help="The name of the app's root actor.")],
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", envvar="RAY_ADDRESS", help="The Ray cluster.")
    ] = "auto",
    drain_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Runs get half of this to end, and their steps the rest.")
    ] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Drain and stop every version of an app on a cluster. Its unfinished runs wait in the store."""
    require_seconds("retire", "--drain-timeout", drain_timeout)
    finish(_retire(name, address, drain_timeout, as_json))


async def _retire(name: str, address: str, seconds: float, as_json: bool) -> Exit:
    from elenco.cluster.runtime.engines.ray import deployments  # Ray is slow to import
    from elenco.cluster.runtime.engines.ray.session import session

    await asyncio.to_thread(session.acquire, address)
    try:
        retired = await deployments.retire(name, seconds)
    finally:
        await asyncio.to_thread(session.release)
    if not retired:
        raise NotFound(f"no app named {name!r} is on this cluster. Give its root actor's name.")
    print(json.dumps({"retired": retired}) if as_json else "\n".join(f"retired {each}" for each in retired))
    return Exit.COMPLETED
