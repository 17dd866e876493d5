"""An engine of several hosts and state actors, each of which is restarted when it crashes."""

import asyncio
import contextvars
from contextlib import suppress
from functools import partial
from unittest import mock

import msgspec

import elenco as e
from elenco.actors.api.responder import Responder
from elenco.actors.errors import ClusterError
from elenco.actors.host.host import Host
from elenco.actors.observer import Observer
from elenco.actors.protocol.wire import SPAWNED, Request
from elenco.actors.state.service import StateActor
from simulation.faulty_io import HOST_TIMEOUT_SECONDS, FaultyDatabase, FaultyTransport
from simulation.virtual_loop import Process

HOSTS = ("host-a", "host-b", "host-c")

#: Awaiting `crash_this_host.get()()` kills the host that the caller runs on.
crash_this_host = contextvars.ContextVar("crash_this_host")

_batch = msgspec.msgpack.Decoder(tuple[int, list[Request]]).decode


def _later(seconds, function, *args):
    """Call outside any process, so that no crash prevents it."""
    asyncio.get_running_loop().call_later(seconds, function, *args, context=contextvars.Context())


class StateProcess:
    def __init__(self, settings, faults, database, witness):
        self._witness = witness
        self._database = database
        database.crashes[settings.shard] = self._crash
        self._settings = settings
        self._faults = faults
        self._start()

    def call(self, method, *args):
        answer = asyncio.get_running_loop().create_future()
        if self._process.dead:
            answer.set_exception(ClusterError("the state actor is down"))
        else:
            self._answers[answer] = None
            self._process.run(asyncio.create_task, self._serve(answer, method, args))
        return answer

    def call_later(self, seconds, *call):
        """Make a call whose answer no one waits for."""
        _later(seconds, lambda: self.call(*call).add_done_callback(asyncio.Future.exception))

    def lose(self, host):
        if not self._process.dead:
            self._process.run(partial(self._actor.lose, [host], crashed=False))

    async def _serve(self, answer, method, args):
        if method == "push" and self._witness.deleted:
            for request in _batch(*args)[1]:
                self._witness.arrived(request)
        try:
            reply = partial(answer.set_result, await getattr(self._actor, method)(*args))
        except e.ElencoError as error:
            reply = partial(answer.set_exception, error)
        self._answers.pop(answer, None)
        if not answer.done():
            reply()

    def _start(self):
        self._process, self._answers = Process(f"state-{self._settings.shard.number}"), {}
        self._actor = self._process.run(StateActor, self._settings, self._database, Observer())

    def _crash(self):
        self._process.dead = True
        for answer in self._answers:
            if not answer.done():
                answer.set_exception(ClusterError("the state actor died"))
        _later(self._faults.seconds(2), self._start)


class TicketCodec:
    """Like a serialised definition, a ticket stays good after its sender has died."""

    def __init__(self):
        self._actors = []

    def pack(self, actor):
        self._actors.append(actor)
        return b"%d" % (len(self._actors) - 1)

    def unpack(self, data):
        return self._actors[int(data)]


class FaultyEngine:
    shared = False

    def __init__(self, directory, shards, faults, witness):
        self._directory = directory
        self._faults = faults
        self._database = FaultyDatabase(faults, witness)
        self._states = [StateProcess(settings, faults, self._database, witness) for settings in shards]
        self._codec = TicketCodec()
        self._mailboxes = {name: [SPAWNED] for name in HOSTS}
        for path in directory.actors:
            for name in faults.random.sample(HOSTS, faults.random.randint(1, len(HOSTS))):
                self._mailboxes[name].append(path)

    async def start(self):
        for name in HOSTS:
            self._start_host(name, False)
        return [FaultyTransport("caller", state, self._faults) for state in self._states]

    async def stop(self):
        self._database.close()

    def _start_host(self, name, restarted):
        process = Process(name)
        process.run(asyncio.create_task, self._host(process, restarted))

    async def _host(self, process, restarted):
        crash_this_host.set(crash := partial(self._crash_host, process))
        host = Host(
            process.name,
            Responder(self._directory, self._codec),
            self._mailboxes[process.name],
            transports=[FaultyTransport(process.name, state, self._faults, crash) for state in self._states],
            observer=Observer(),
            restarted=restarted,
        )
        await host.open()
        await asyncio.sleep(self._faults.seconds(4))
        if self._faults.strikes("host leaves", process.name):
            for stage in (host.leave, host.finish_steps):  # as the controller drains it, with too little time
                with suppress(TimeoutError):
                    await asyncio.wait_for(stage(), self._faults.seconds(1))
            await host.close()
            for state in self._states:
                _later(self._faults.seconds(0.1), state.lose, process.name)
            await crash()

    async def _crash_host(self, process):
        process.dead = True
        _later(self._faults.seconds(2 * HOST_TIMEOUT_SECONDS), self._start_host, process.name, True)
        await asyncio.sleep(0)  # and never wakes


class FaultyRuntime(e.Runtime):
    def __init__(self, root, faults, witness, shards):
        # With restarts to spare, no amount of bad luck excuses a failed run.
        super().__init__(
            root,
            store="sqlite:///unused",
            host_timeout=HOST_TIMEOUT_SECONDS,
            max_restarts=1000,
            state_shards=shards,
        )
        self._make_engine = partial(
            FaultyEngine, self._directory, self._spec.shards.values(), faults, witness
        )

    async def __aenter__(self):
        with mock.patch.object(self, "_open_store"):  # opening would create the file
            return await super().__aenter__()
