"""Starting runs."""

import asyncio
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, get_args

from elenco.actors.agents.transcript import ChatHistory, given_turn
from elenco.actors.api.directory import Directory
from elenco.actors.client.connection import Client, accepted
from elenco.actors.client.queries import Catalog
from elenco.actors.client.result import Result
from elenco.actors.client.run import Run
from elenco.actors.errors import Overloaded, RequestError, require_choice
from elenco.actors.protocol import trace, values, wire
from elenco.actors.protocol.runs import Limits, RunRequest, require_id

_NO_LIMITS = Limits()


class Entrance(Catalog):
    """The calls that need a topology, beside those that need only its store."""

    def __init__(self, clients: Callable[[], Sequence[Client]], directory: Directory) -> None:
        super().__init__(clients)
        self._root = directory.root.name
        screening = directory.screening_paths()
        self._screens_input, self._members_screen = bool(screening), any("/" in path for path in screening)
        self._initial_state = {
            require_id("a key of initial_state", key): values.encode(value, f"initial_state[{key!r}]")
            for key, value in directory.initial_state().items()
        }
        self._barred = asyncio.Event()  # a tenant's view shares it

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
        traceparent: str | None = None,
    ) -> Run:
        """Start a run, and return once it is in the store. A `run_id` that exists gives that run.

        `history` is a chat to start from, after the session's own turns. `on_busy` says what to do
        if the session has an unfinished run. `traceparent` is the W3C header of the caller's span.
        """
        start = self._run_request(
            message, session_id, user_id, run_id, stream, limits, history, on_busy, traceparent
        )
        return self._run(start.run_request.run, await self._client(start.run_request.session).request(start))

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
        traceparent: str | None = None,
    ) -> Result:
        """Start a run, and wait until it ends or pauses."""
        start = self._run_request(
            message, session_id, user_id, run_id, False, limits, history, on_busy, traceparent
        )
        client = self._client(start.run_request.session)
        started = client.send(start)
        with client.follow(
            start.run_request.run, start.run_request.incarnation, live=False
        ) as following:  # goes in the same batch
            run = self._run(start.run_request.run, found := accepted(await started))
            if found == wire.Found(start.run_request.session, start.run_request.incarnation):
                return await run._result_from(following)
        return await run.result()  # it existed, perhaps in another shard

    def _run_request(
        self,
        message: Any,
        session_id: str | None,
        user_id: str | None,
        run_id: str | None,
        stream: bool,
        limits: Limits | None,
        history: ChatHistory | None,
        on_busy: wire.OnBusy,
        traceparent: str | None,
    ) -> wire.Start:
        if self._barred.is_set():
            raise Overloaded("this runtime is draining, and takes no new runs. Start it on another.")
        require_choice("a run", "on_busy", on_busy, get_args(wire.OnBusy))
        if not isinstance(limits, Limits | None):
            raise RequestError(f"limits={limits!r} must be a Limits, such as Limits(model_calls=50).")
        run_request = RunRequest(
            run=self._id("run_id", new_id() if run_id is None else run_id),
            session=self._id("session_id", new_id() if session_id is None else session_id),
            root=self._root,
            message=values.encode(message, "the run's input"),
            limits=limits or _NO_LIMITS,
            stream=bool(stream),
            history=given_turn(history).encode() if history else None,
            user=None if user_id is None else self._id("user_id", user_id),
            traceparent=trace.usable(traceparent),
            incarnation=uuid.uuid4().hex[-15:],
            screens_input=self._screens_input,
            members_screen=self._members_screen,
        )
        return wire.Start(run_request, self._initial_state, on_busy)


def new_id() -> str:
    """Ids that begin with the time keep new rows together in the store's indexes."""
    return f"{time.time_ns() // 1_000_000:011x}{uuid.uuid4().hex[-15:]}"
