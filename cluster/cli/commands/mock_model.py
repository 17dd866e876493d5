"""`elenco mock-model`: the simulated model, alone."""

import asyncio
import sys
from typing import Annotated

import typer

from elenco.actors.errors import DefinitionError
from elenco.cluster.cli import options
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.devtools.mock_model.profile import Profile


def mock_model(
    ctx: typer.Context,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. It asks no key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes any free one.")] = 8100,
    latency: options.Latency = None,
    latency_p99: options.LatencyP99 = None,
    tokens_per_second: options.TokensPerSecond = None,
    reply_tokens: options.ReplyTokens = None,
    error_rate: options.ErrorRate = None,
    quota_rpm: options.QuotaRpm = None,
    quota_tpm: options.QuotaTpm = None,
    seed: options.Seed = 0,
) -> None:
    """Serve the simulated model over Chat Completions, until Ctrl-C. Its base URL goes to stdout."""
    import uvloop  # not for every command

    if not host.strip():  # that would mean every address
        raise DefinitionError("it is empty. Give an address of this machine.", place="--host")
    finish(_serve(options.profile(ctx.params), host, port), uvloop.new_event_loop)


async def _serve(profile: Profile, host: str, port: int) -> Exit:
    from elenco.cluster.devtools.mock_model.server import serving  # aiohttp is slow to import

    async with serving(profile, host, port) as url:
        print(url, flush=True)
        print("The simulated model is serving. Ctrl-C ends it.", file=sys.stderr)
        await asyncio.Event().wait()
    return Exit.COMPLETED
