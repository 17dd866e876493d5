"""What a user holds: it places a topology's actors, and starts and finds runs."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal, Self, get_args

from elenco.actors.agents.transcript import ChatHistory, given_turn
from elenco.actors.client.catalog import Catalog
from elenco.actors.client.client import Client, accepted
from elenco.actors.client.result import Result
from elenco.actors.client.run import Run
from elenco.actors.errors import DefinitionError, ElencoError, RequestError, require_choice, require_seconds
from elenco.actors.kernel.actor import Actor
from elenco.actors.kernel.directory import Directory
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import Limits, Order, require_id
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.cluster.engines.engine import ActorInfo, Engine, Placement
from elenco.cluster.engines.inline import InlineEngine
from elenco.cluster.metrics import endpoint
from elenco.cluster.termination import sigterm

_NO_LIMITS = Limits()


class Runtime(Catalog):
    """Runs one topology. Open it with `async with`, which also resumes the store's unfinished runs.

    Args:
        store: A `sqlite:///` or `postgresql://` URL. The default is a file under `.elenco/`.
        engine: "ray", or "inline" to run everything in this process.
        address: A Ray cluster to join. Without it, the Ray already initialised is used, or an embedded one.
        placement: "dedicated" for a process to each actor, "packed" for one to each core, or "auto".
        metrics_port: Serve `/metrics` on this port of `metrics_host`.
        max_runs: How many runs may be at work before new ones are refused.
        max_restarts: How often one message is tried again after its host dies.
        history_turns: How many of a session's earlier turns its root is given.
        host_timeout: The seconds of silence after which a host's work is given to others.
        pause_timeout: The seconds after which a pause is declined, unless it has a timeout of its own.
        retention: The seconds for which runs are kept after they end.
        state_shards: How many state actors share the sessions.
        drain_timeout: The most seconds that `drain`, and so SIGTERM, takes.
    """

    def __init__(
        self,
        root: Actor,
        *,
        store: str | None = None,
        engine: Literal["ray", "inline"] = "ray",
        address: str | None = None,
        placement: Placement = "auto",
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
        max_runs: int = 20_000,
        max_restarts: int = 5,
        history_turns: int = 50,
        host_timeout: float = 60,
        pause_timeout: float | None = None,
        retention: float | None = None,
        state_shards: int = 1,
        drain_timeout: float = 24,
    ) -> None:
        require_seconds("Runtime", "drain_timeout", drain_timeout or 0)
        require_choice("Runtime", "engine", engine, ("ray", "inline"))
        require_choice("Runtime", "placement", placement, get_args(Placement))
        if address and engine == "inline":
            raise DefinitionError(
                "address= names a Ray cluster, and engine='inline' uses none. Drop one of them."
            )
        self._directory = Directory(root)
        self._settings = Settings(
            root=root.name,
            store=urls.resolve(f"sqlite:///.elenco/{root.name}.db" if store is None else store),
            max_runs=max_runs,
            max_restarts=max_restarts,
            history_turns=history_turns,
            host_timeout=host_timeout,
            pause_timeout=pause_timeout,
            retention=retention,
        )
        self._shards = self._settings.divided(state_shards)
        self._drain_timeout = drain_timeout
        self._initial_state = {
            require_id("a key of initial_state", key): values.encode(value, f"initial_state[{key!r}]")
            for key, value in self._directory.initial_state().items()
        }
        self._inline = engine == "inline"
        self._address = address
        self._placement = placement
        self._metrics_address = None if metrics_port is None else (metrics_host, metrics_port)
        self._stack = AsyncExitStack()
        self._open: tuple[Engine, list[Client]] | None = None

    async def __aenter__(self) -> Self:
        if self._open:
            raise RequestError("this runtime is already open. Share it, or make another.")
        self._directory.check()
        await asyncio.to_thread(urls.check, self._settings.store)  # before Ray is started
        async with AsyncExitStack() as stack:
            if self._metrics_address:
                await stack.enter_async_context(endpoint.serving(self.metrics, *self._metrics_address))
            engine = self._make_engine()
            stack.push_async_callback(engine.stop)
            clients = [Client(transport) for transport in await engine.start()]
            for client in clients:
                stack.push_async_callback(client.close)
                await client.open()
            self._open, opened = (engine, clients), stack.pop_all()
        await self._stack.enter_async_context(opened)
        await self._stack.enter_async_context(
            sigterm.draining(self.drain, opened.aclose, self._drain_timeout)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stack.aclose()
        finally:
            self._open = None

    async def drain(self) -> None:
        """Get ready to close: refuse new runs, and let those at work finish.

        After half of `drain_timeout` no step starts, and those in flight have the other half to end.
        Closing then hands what is left to another runtime, with nothing to repeat.
        """
        engine, clients = self._opened()
        with suppress(TimeoutError, ElencoError):
            async with asyncio.timeout(self._drain_timeout / 2):
                await asyncio.gather(*(client.request(wire.Drain()) for client in clients))
        await engine.settle(self._drain_timeout / 2)

    async def start(
        self,
        message: Any,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        run_id: str | None = None,
        stream: bool = False,
        limits: Limits | None = None,
        history: ChatHistory | None = None,
        on_busy: wire.OnBusy = "queue",
    ) -> Run:
        """Start a run, and return once it is in the store. A `run_id` that exists gives that run.

        `history` is a chat to start from, after the session's own turns. `on_busy` says what to do
        if the session has an unfinished run.
        """
        start = self._order(message, session_id, user_id, run_id, stream, limits, history, on_busy)
        return self._run(start.order.run, await self._client(start.order.session).request(start))

    async def run(
        self,
        message: Any,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        run_id: str | None = None,
        limits: Limits | None = None,
        history: ChatHistory | None = None,
        on_busy: wire.OnBusy = "queue",
    ) -> Result:
        """Start a run, and wait until it ends or pauses."""
        start = self._order(message, session_id, user_id, run_id, False, limits, history, on_busy)
        client = self._client(start.order.session)
        started = client.send(start)
        with client.follow(start.order.run, live=False) as following:  # goes in the same batch
            run = self._run(start.order.run, accepted(await started))
            if run.session_id == start.order.session:
                return await run.result_from(following)
        return await run.result()  # it existed, perhaps in another shard

    async def attach(self, run_id: str) -> Run:
        """Find a run that any process started on this store."""
        session = await self._session_of(run_id)
        return Run(self._client(session), run_id, session)

    async def actors(self) -> list[ActorInfo]:
        return await self._opened()[0].actors()

    async def metrics(self) -> str:
        """The metrics of every host and of the state actor, in Prometheus's text format."""
        readings = await self._open[0].readings() if self._open else []
        return await asyncio.to_thread(endpoint.render, readings)  # a large topology's page takes seconds

    @property
    def _clients(self) -> list[Client]:
        return self._opened()[1]

    def _opened(self) -> tuple[Engine, list[Client]]:
        if self._open is None:
            raise RequestError("the runtime is not open. Use it inside `async with Runtime(...) as rt:`.")
        return self._open

    def _make_engine(self) -> Engine:
        if self._inline:
            return InlineEngine(self._directory, self._shards)
        from elenco.cluster.ray.engine import RayEngine  # importing elenco must not import Ray

        return RayEngine(self._directory, self._shards, self._address, self._placement)

    def _order(
        self,
        message: Any,
        session_id: str | None,
        user_id: str | None,
        run_id: str | None,
        stream: bool,
        limits: Limits | None,
        history: ChatHistory | None,
        on_busy: wire.OnBusy,
    ) -> wire.Start:
        require_choice("a run", "on_busy", on_busy, get_args(wire.OnBusy))
        if not isinstance(limits, Limits | None):
            raise RequestError(f"limits={limits!r} must be a Limits, such as Limits(model_calls=50).")
        order = Order(
            run=_new_id() if run_id is None else require_id("run_id", run_id),
            session=_new_id() if session_id is None else require_id("session_id", session_id),
            root=self._settings.root,
            message=values.encode(message, "the run's input"),
            limits=limits or _NO_LIMITS,
            stream=bool(stream),
            history=given_turn(history).encode() if history else None,
            user=None if user_id is None else require_id("user_id", user_id),
        )
        return wire.Start(order, self._initial_state, on_busy)

    def _run(self, run_id: str, found: wire.Response) -> Run:
        assert isinstance(found, wire.Found)
        return Run(self._client(found.session), run_id, found.session)


def _new_id() -> str:
    """Ids that begin with the time keep new rows together in the store's indexes."""
    return f"{time.time_ns() // 1_000_000:011x}{uuid.uuid4().hex[-15:]}"
