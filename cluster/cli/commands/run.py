"""`elenco run`: one question to the user's own topology."""

import asyncio
import signal
from contextlib import suppress
from typing import Annotated, Literal, TextIO

import typer

from elenco.actors.client.result import Result
from elenco.actors.client.run import Run
from elenco.actors.errors import ElencoError
from elenco.actors.models.chat import as_text
from elenco.cluster.cli.exits import Exit, finish
from elenco.cluster.cli.loading import load
from elenco.cluster.cli.options import store_file
from elenco.cluster.cli.terminal.events import EventView
from elenco.cluster.cli.terminal.streams import reserved_stdout
from elenco.cluster.cli.terminal.text import complain, printable
from elenco.cluster.runtime import Runtime
from elenco.cluster.termination import LAST_WORDS

_CANCEL_SECONDS = 5


def run(
    app: Annotated[str, typer.Argument(help="The actor to ask: app.py:name or module:name.")],
    question: Annotated[str, typer.Argument(help="The message to send it.")],
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="sqlite:///runs.db or postgresql://user@host/database.",
            show_default="a file in .elenco/",
        ),
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The session to continue.", show_default="a new one")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="The user who asks, for user state and memory.")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="A Ray cluster to join.", show_default="an embedded Ray"),
    ] = None,
    engine: Annotated[
        Literal["ray", "inline"], typer.Option(help="With inline, everything runs in this process.")
    ] = "ray",
) -> None:
    """Ask your own agent or team a question. The answer goes to stdout, and progress to stderr."""
    store_file(store)
    with reserved_stdout() as stdout:
        runtime = Runtime(load(app), store=store, engine=engine, address=address)
        finish(_ask(runtime, question, session, user, stdout))


async def _ask(
    runtime: Runtime, question: str, session: str | None, user: str | None, stdout: TextIO
) -> Exit:
    with EventView(stdout) as view:
        async with runtime:
            started = await runtime.start(question, session_id=session, user_id=user, stream=True)
            following = asyncio.create_task(_follow(started, view))
            try:
                await asyncio.shield(following)
            except asyncio.CancelledError as interruption:
                if signal.SIGTERM not in interruption.args:
                    following.cancel()
                    await _cancel(started)
                    raise
                await runtime.drain()
                await asyncio.wait([following], timeout=LAST_WORDS)
                if following.cancel():
                    view.close()
                    complain(
                        f"run {started.id} goes on when a runtime next opens its store.", label="stopped"
                    )
                    raise
            view.close()
            return _report(following.result(), stdout)


async def _follow(started: Run, view: EventView) -> Result:
    async for event in started.events():
        view.show(event)
    return await started.result()


async def _cancel(started: Run) -> None:
    """Left unfinished, the run would be resumed by the next command, with nobody to read its answer."""
    with suppress(ElencoError, TimeoutError):
        await asyncio.wait_for(started.cancel(), _CANCEL_SECONDS)


def _report(result: Result, stdout: TextIO) -> Exit:
    if result.status == "completed":
        print(printable(as_text(result.output)).removesuffix("\n"), file=stdout, flush=True)
        return Exit.COMPLETED
    if result.status == "paused":
        for pause in result.pauses:
            complain(
                f"{pause.path}: {pause.name!r} waits for a person ({pause.kind}). In Python, on this store: "
                f"run = await rt.attach({result.run_id!r}); await run.answer({pause.id!r}, approve=True)",
                label="paused",
            )
        return Exit.PAUSED
    complain(result.error, label=result.status.replace("_", " "))
    return Exit.FAILED
