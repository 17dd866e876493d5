"""Elenco behind `elenco serve`, with its defaults and a key. This process only makes the requests."""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import environments
import psutil
from checks import BenchmarkError

from contenders import Desk, serve
from elenco.cluster.devtools.loadtest.load.gateway_client import Caller, Endpoint, calling


class Customers:
    def __init__(self, caller: Caller, pid: int) -> None:
        self._caller = caller
        self.pid = pid  # of the gateway
        self.open_streams = 0  # that have had an event, and have not ended

    async def ask(self, question: str, session_id: str) -> object:
        order = {"input": question, "session_id": session_id, "wait": True}
        return (await self._caller.json("POST", "/v1/runs", json=order))["output"]

    async def stream(self, question: str, session_id: str) -> str:
        order, events = {"input": question, "session_id": session_id, "stream": True}, []
        async for data in self._caller.events("POST", "/v1/runs", json=order):
            self.open_streams += not events
            events.append(json.loads(data))
        self.open_streams -= 1
        if events[-1].get("run", {}).get("status") != "completed":
            raise BenchmarkError(f"the stream of {session_id} ended with {events[-1]}.")
        return "".join(event["data"] for event in events if event["type"] == "text_delta")

    async def require_counted(self) -> None:
        """The gateway's process tree is measured, so an actor outside it would work for free."""
        tree = {child.pid for child in psutil.Process(self.pid).children(recursive=True)}
        actors = (await self._caller.json("GET", "/v1/actors"))["actors"]
        if outside := [each["path"] for each in actors if {at["pid"] for at in each["places"]} - tree]:
            raise BenchmarkError(f"these actors would not be measured: {outside}")


@asynccontextmanager
async def gateway(url: str, store: Path) -> AsyncIterator[Customers]:
    key, log = secrets.token_hex(), store.with_name("serve.log")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with log.open("w") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "elenco.cluster.cli", "serve", "contenders.served:desk"),
            *("--port", "0", "--store", f"sqlite:///{store}"),
            cwd=environments.HERE,
            env=environment | {"DESK_MODEL_URL": url, "ELENCO_API_KEYS": key, "no_proxy": "127.0.0.1"},
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
    try:
        assert process.stdout
        if not (address := (await process.stdout.readline()).decode().strip()):
            raise BenchmarkError(f"the gateway did not start:\n{log.read_text()}")
        async with calling(Endpoint(address, key)) as caller:
            yield (customers := Customers(caller, process.pid))
            await customers.require_counted()
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


@asynccontextmanager
async def desk(url: str, store: str | None) -> AsyncIterator[Desk]:
    assert store
    async with gateway(url, Path(store)) as customers:
        yield Desk(customers.ask, customers.stream)


if __name__ == "__main__":
    serve(desk, ["elenco", "ray", "fastapi", "uvicorn", "uvloop"])
