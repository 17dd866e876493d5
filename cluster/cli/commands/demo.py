"""`elenco demo`: a nested team serves many sessions at once."""

import tempfile
import time
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from elenco.actors.errors import DefinitionError
from elenco.actors.models.providers.openai import OpenAIModel
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.cli.terminal.demo import DemoView
from elenco.cluster.cli.terminal.progress import counting, waiting
from elenco.cluster.cli.terminal.text import complain
from elenco.cluster.devtools.demo import crowd
from elenco.cluster.devtools.demo.desk import help_desk
from elenco.cluster.devtools.mock_model.launch import simulated_model
from elenco.cluster.devtools.mock_model.profile import Profile
from elenco.cluster.runtime.runtime import Runtime
from elenco.cluster.runtime.telemetry.logs import omit_tracebacks

SIMULATED_SESSIONS = 300
REAL_SESSIONS = 3
MAX_SESSIONS = 10_000
LATENCY_SECONDS = 0.2


def demo(
    sessions: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_SESSIONS,
            metavar="N",
            help="How many sessions to serve at once.",
            show_default=f"{SIMULATED_SESSIONS}, or {REAL_SESSIONS} with --model",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A real model. Its key is read from OPENAI_API_KEY.",
            show_default="simulated",
        ),
    ] = None,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="The real model's Chat Completions server.", show_default="OpenAI's"
        ),
    ] = None,
) -> None:
    """Watch a nested team serve many sessions at once on an embedded Ray. It needs no key."""
    if base_url is not None and model is None:
        raise DefinitionError("--base-url does not say which model to use there. Add --model NAME.")
    real = None if model is None else OpenAIModel(model, base_url=base_url)
    if real:
        real.check()
    omit_tracebacks()
    finish(_demo(real, sessions or (REAL_SESSIONS if real else SIMULATED_SESSIONS)))


async def _demo(real: OpenAIModel | None, sessions: int) -> Exit:
    view = DemoView()
    view.introduce(sessions, real.name if real else None, LATENCY_SECONDS)
    async with AsyncExitStack() as stack:
        with waiting("Starting Ray, with a process for each agent"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="elenco-demo-"))
            model = real or await stack.enter_async_context(simulated_model(Profile(latency=LATENCY_SECONDS)))
            runtime = Runtime(help_desk(model), store=f"sqlite:///{folder}/demo.db", address="local")
            await stack.enter_async_context(runtime)
        began = time.perf_counter()
        with counting("Sessions", sessions) as advance:
            visits = await crowd.serve(runtime, sessions, advance)
        seconds = time.perf_counter() - began
        actors = await runtime.actors()
        failed = [visit for visit in visits if visit.error]
        view.show_run(max(failed or visits, key=lambda visit: len(visit.nodes)).result, actors)
        view.show_totals(visits, seconds, actors, simulated=real is None)
    if failed:
        complain(f"{len(failed)} of {sessions} sessions failed. The first: {failed[0].error}")
    return Exit.FAILED if failed else Exit.COMPLETED
