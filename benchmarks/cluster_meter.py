"""A runtime of packed hosts under the desk workload, and what each kind of its processes uses."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import harness
import postgres
import psycopg
import workload
from checks import BenchmarkError, check_answers, check_calls, check_equal
from contenders import elenco as desk
from harness import control
from loads import Load, drive
from process_tree import cpu_by_process
from scratch import scratch_folder

from elenco import Runtime

ROLES = ("hosts", "shard", "caller", "ray", "postgresql", "proxy")
_SETTLE_SECONDS = 1


class Usage(NamedTuple):
    """Rates over a stretch of time."""

    sessions: float  # that ended each second
    cores: dict[str, float]  # by role
    commits: float  # a second, in PostgreSQL
    wal_bytes: float  # a second
    frames_per_session: float

    def cpu_ms(self, role: str) -> float:
        return 1000 * self.cores[role] / self.sessions


@dataclass(frozen=True)
class Proxy:
    process: subprocess.Popen[str]
    port: int

    def set_delay(self, milliseconds: float) -> None:
        assert self.process.stdout
        print(milliseconds, file=self.process.stdin, flush=True)
        self.process.stdout.readline()


@contextmanager
def delay_proxy(server_port: int) -> Iterator[Proxy]:
    with harness.started(Path(sys.executable), "delay_proxy", str(server_port)) as process:
        assert process.stdout
        yield Proxy(process, int(process.stdout.readline()))


class Database(NamedTuple):
    """PostgreSQL behind the proxy."""

    server: postgres.Server
    proxy: Proxy

    @property
    def url(self) -> str:
        return replace(self.server, port=self.proxy.port).url

    def round_trip_ms(self) -> float:
        seconds = []
        with psycopg.connect(self.url, autocommit=True) as connection:
            for _ in range(50):
                began = time.perf_counter()
                connection.execute("SELECT 1")
                seconds.append(time.perf_counter() - began)
        return 1000 * median(seconds)


class Deployment:
    def __init__(self, runtime: Runtime, model_url: str, database: Database | None) -> None:
        self.runtime = runtime
        self.database = database
        self._model_url = model_url
        self._ended = 0

    async def ask(self, question: str, session_id: str) -> object:
        output = (await self.runtime.run(question, session_id=session_id)).output
        self._ended += 1
        return output

    async def serve(self, load: Load) -> None:
        """Carry a load to its end, and check every session."""
        control(self._model_url, f"delay?seconds={load.model_seconds}")
        first = self._ended
        done = await drive(self.ask, load, first)
        sessions = range(first, self._ended)
        check_answers({session: answer for session, answer, _ in done}, sessions, workload.expected_answer)
        check_calls(dict(control(self._model_url, "count")), sessions)

    async def measure(self, load: Load) -> Usage:
        # Reading metrics costs the hosts and the shard CPU, so it is done outside the measurement.
        roles, frames, ended = await self._roles(), await self._frames(), self._ended
        if load.rate:
            usage = await self._once_steady(roles, load)
        else:  # sessions that start together end in waves, which a window would cut
            usage = await self._usage(roles, lambda: self.serve(load))
        if not usage.sessions:
            raise BenchmarkError(f"no session ended within {load.seconds:g} s. Measure for longer.")
        return usage._replace(frames_per_session=(await self._frames() - frames) / (self._ended - ended))

    async def idle(self, seconds: float) -> Usage:
        roles = await self._roles()
        await asyncio.sleep(_SETTLE_SECONDS)
        return await self._usage(roles, lambda: asyncio.sleep(seconds))

    async def _once_steady(self, roles: dict[int, str], load: Load) -> Usage:
        ramp_seconds = load.ramp_seconds + _SETTLE_SECONDS
        serving = asyncio.create_task(self.serve(replace(load, seconds=ramp_seconds + load.seconds)))
        await asyncio.sleep(ramp_seconds)
        usage = await self._usage(roles, lambda: asyncio.sleep(load.seconds))
        await serving
        return usage

    async def _usage(self, roles: dict[int, str], stretch: Callable[[], Awaitable[None]]) -> Usage:
        # The totals are read in a thread, since the event loop must go on starting sessions.
        before = await asyncio.to_thread(self._totals, roles)
        await stretch()
        after = await asyncio.to_thread(self._totals, roles)
        elapsed = after["clock"] - before["clock"]
        rates = Counter({name: max(0, total - before[name]) / elapsed for name, total in after.items()})
        cores = {role: rates[role] for role in ROLES}
        return Usage(rates["sessions"], cores, rates["commits"], rates["wal_bytes"], 0)

    def _totals(self, roles: dict[int, str]) -> Counter[str]:
        totals: Counter[str] = Counter()
        if self.database:
            server = self.database.server
            totals.update(commits=server.commits(), wal_bytes=server.wal_bytes())
            roles = roles | {process.pid: "postgresql" for process in cpu_by_process(server.pid)}
        for process, seconds in cpu_by_process(os.getpid()).items():
            totals[roles.get(process.pid, "ray")] += seconds
        totals.update(clock=time.perf_counter(), sessions=self._ended)
        return totals

    async def _roles(self) -> dict[int, str]:
        roles = {
            each.pid: "shard" if each.kind == "state" else "hosts" for each in await self.runtime.actors()
        }
        await desk.require_counted(self.runtime)
        return (
            roles
            | {os.getpid(): "caller"}
            | ({self.database.proxy.process.pid: "proxy"} if self.database else {})
        )

    async def _frames(self) -> float:
        counts = re.findall(r"^elenco_link_calls_total(?:{.*})? (\S+)", await self.runtime.metrics(), re.M)
        return sum(map(float, counts))


@asynccontextmanager
async def deployment(model_url: str, store: str, hosts: int) -> AsyncIterator[Deployment]:
    """One shard, and a host for each CPU of the Ray that is connected. Every host has served a session."""
    with ExitStack() as stack:
        database = None
        if store == "postgresql":
            server = stack.enter_context(postgres.serving())
            database = Database(server, stack.enter_context(delay_proxy(server.port)))
        url = database.url if database else f"sqlite:///{stack.enter_context(scratch_folder())}/cluster.db"
        async with Runtime(desk.team(model_url), store=url, placement="packed") as runtime:
            opened = Deployment(runtime, model_url, database)
            for _ in range(2):  # a host imports the model's client at its first call
                await opened.serve(Load(0, in_flight=8 * hosts, model_seconds=0.1))
            pids = {each.pid for each in await runtime.actors() if each.kind == "actor"}
            check_equal("the number of hosts", len(pids), hosts)
            yield opened
