"""What a user holds: it places a topology's actors, and starts and finds runs."""

import asyncio
import re
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from typing import Literal, Self, get_args

from elenco.actors.api.actor import Actor
from elenco.actors.api.directory import Directory
from elenco.actors.api.interceptors import Interceptor, require_interceptors
from elenco.actors.client.connection import Client
from elenco.actors.errors import DefinitionError, ElencoError, RequestError, require_choice, require_seconds
from elenco.actors.protocol import wire
from elenco.actors.state.settings import Settings
from elenco.actors.stores import urls
from elenco.actors.stores.store import Store
from elenco.cluster.runtime import default_store
from elenco.cluster.runtime.client import Entrance
from elenco.cluster.runtime.engines.engine import ActorInfo, DeploymentSpec, Engine, Placement, state_name
from elenco.cluster.runtime.engines.inline import InlineEngine
from elenco.cluster.runtime.metrics import endpoint
from elenco.cluster.runtime.placement.demand import Autoscale
from elenco.cluster.runtime.telemetry.settings import Telemetry
from elenco.cluster.runtime.termination import sigterm


class Runtime(Entrance):
    """Runs one topology. Open it with `async with`, which also resumes the store's unfinished runs.

    Args:
        store: A `sqlite:///` or `postgresql://` URL. The default is a file under `.elenco/`, which
            belongs to the source file that defines the root.
        engine: "ray", or "inline" to run everything in this process.
        address: A Ray cluster to join. Without it, the Ray already initialised is used, or an embedded one.
        placement: "dedicated" for a process to each actor, "packed" for one to each core, or "auto".
        autoscale: Follow the load with packed hosts, and ask Ray's autoscaler for their nodes.
        shared: Share actors with every program that opens this version on the cluster. They outlive them all.
        version: The name of that version. By default it follows from your source and settings.
        traces: Export a trace of each run by OTLP, as the OTEL_ variables say.
        trace_content: Put messages, tool arguments and results in the traces.
        metrics_port: Serve `/metrics` on this port of `metrics_host`.
        max_runs: How many runs may be at work before new ones are refused.
        max_restarts: How often one message is tried again after its host dies.
        history_turns: How many of a session's earlier turns its root is given.
        host_timeout: The seconds of silence after which a host's work is given to others.
        pause_timeout: The seconds after which a pause is declined, unless it has a timeout of its own.
        retention: The seconds for which runs are kept after they end.
        state_shards: How many state actors share the sessions.
        drain_timeout: The most seconds that `drain`, and so SIGTERM, takes.
        interceptors: Code to run around each model call, tool call and step, outermost first.
    """

    def __init__(
        self,
        root: Actor,
        *,
        store: str | None = None,
        engine: Literal["ray", "inline"] = "ray",
        address: str | None = None,
        placement: Placement = "auto",
        autoscale: Autoscale | None = None,
        shared: bool = False,
        version: str | None = None,
        traces: bool = False,
        trace_content: bool = False,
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
        interceptors: Sequence[Interceptor] = (),
    ) -> None:
        require_seconds("Runtime", "drain_timeout", drain_timeout or 0)
        require_choice("Runtime", "engine", engine, ("ray", "inline"))
        require_choice("Runtime", "placement", placement, get_args(Placement))
        for option, given in (("address", address), ("autoscale", autoscale), ("shared", shared)):
            if given and engine == "inline":
                raise DefinitionError(f"{option}= needs Ray. Drop it, or engine='inline'.")
        if not isinstance(autoscale, Autoscale | None) or (autoscale and placement == "dedicated"):
            raise DefinitionError(
                "autoscale= takes an Autoscale(max_cpus=...), and packs its hosts.", place="Runtime"
            )
        if version is not None and not (shared and re.fullmatch(r"[\w.+-]{1,128}", str(version), re.ASCII)):
            raise DefinitionError(
                f"version={version!r:.80} needs shared=True, and 1 to 128 letters, digits or . _ + -",
                place="Runtime",
            )
        self._directory = Directory(root)
        super().__init__(lambda: self._opened()[1], self._directory)
        self._settings = Settings(
            root=root.name,
            store="" if store is None else urls.resolve(store),
            max_runs=max_runs,
            max_restarts=max_restarts,
            history_turns=history_turns,
            host_timeout=host_timeout,
            pause_timeout=pause_timeout,
            retention=retention,
        )
        self._spec = DeploymentSpec(
            {path: actor.hosting for path, actor in self._directory.actors.items()},
            {state_name(settings.shard): settings for settings in self._settings.divided(state_shards)},
            placement,
            autoscale,
            Telemetry.here(bool(traces), bool(trace_content)),
            require_interceptors(interceptors),
        )
        self._default_folder = default_store.FOLDER.absolute()
        self._drain_timeout = drain_timeout
        self._inline = engine == "inline"
        self._address = address
        self._shared = shared
        self._version = version
        self._metrics_address = None if metrics_port is None else (metrics_host, metrics_port)
        self._stack = AsyncExitStack()
        self._open: tuple[Engine, list[Client]] | None = None

    async def __aenter__(self) -> Self:
        if self._open:
            raise RequestError("this runtime is already open. Share it, or make another.")
        self._directory.check(self._spec.interceptors)
        self._barred.clear()
        await asyncio.to_thread(self._open_store)  # so that a bad one is refused before Ray is started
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
        Closing then hands what is left to another runtime, with nothing to repeat. A shared runtime only
        refuses this program's new runs, since its actors stay.
        """
        engine, clients = self._opened()
        if engine.shared:
            self._barred.set()
            return
        with suppress(TimeoutError, ElencoError):
            async with asyncio.timeout(self._drain_timeout / 2):
                await asyncio.gather(*(client.request(wire.Drain()) for client in clients))
        await engine.finish_steps(self._drain_timeout / 2)

    async def actors(self) -> list[ActorInfo]:
        return await self._opened()[0].actors()

    async def metrics(self) -> str:
        """The metrics of every host and of the state actor, in Prometheus's text format."""
        readings, labels = (await self._open[0].readings(), self._open[0].labels) if self._open else ([], {})
        return await asyncio.to_thread(
            endpoint.render, readings, labels
        )  # a large topology's page takes seconds

    def _open_store(self) -> None:
        if not self._settings.store:
            url = default_store.url_for(self._directory.root, self._default_folder)
            self._settings = replace(self._settings, store=url)
            shards = {name: replace(each, store=url) for name, each in self._spec.shards.items()}
            self._spec = replace(self._spec, shards=shards)
        with closing(Store(urls.connect(self._settings.store), owner="")) as store, store.transaction():
            orphans = store.count_orphans(self._settings.root)
        if orphans:
            runs = "1 unfinished run" if orphans == 1 else f"{orphans:,} unfinished runs"
            where = urls.describe(self._settings.store)
            print(f"elenco: resuming {runs} of {self._settings.root!r} from {where}.", file=sys.stderr)

    def _opened(self) -> tuple[Engine, list[Client]]:
        if self._open is None:
            raise RequestError("the runtime is not open. Use it inside `async with Runtime(...) as rt:`.")
        return self._open

    def _make_engine(self) -> Engine:
        if self._inline:
            return InlineEngine(self._directory, self._spec)
        # Importing elenco must not import Ray.
        from elenco.cluster.runtime.engines.ray.engine import RayEngine
        from elenco.cluster.runtime.engines.ray.shared import SharedEngine

        if self._shared:
            return SharedEngine(self._directory.root, self._spec, self._address, self._version)
        return RayEngine(self._directory.root, self._spec, self._address)


class Inside(Runtime):
    """A runtime as Elenco's own gateway and load tester see it."""

    @property
    def engine(self) -> Engine:
        return self._opened()[0]

    @property
    def directory(self) -> Directory:
        return self._directory

    async def ping(self) -> None:
        """Return once every state actor has reached the store."""
        await asyncio.gather(*(client.request(wire.ReadState("", "")) for client in self._clients))
