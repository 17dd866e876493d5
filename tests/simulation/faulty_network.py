"""Connections that keep frames in order, as TCP does, and that stall, break and are cut off."""

import asyncio
import contextvars
from collections import deque

from elenco.actors.errors import ClusterError
from elenco.actors.protocol import wire
from elenco.actors.protocol.link import encode

HOST_TIMEOUT_SECONDS = 2.0


def later(seconds, function, *args):
    """Call outside any process, so that no crash prevents it."""
    asyncio.get_running_loop().call_later(seconds, function, *args, context=contextvars.Context())


class End:
    """One end of a connection. `travel(end, frame)` decides how long a frame takes, or None to lose it."""

    def __init__(self, process, travel):
        self.process = process
        self.other = self.receiver = None
        self.is_open = True
        self._travel = travel
        self._on_the_way = deque()
        self._last_arrival = 0.0
        if process:
            process.sockets.append(self)

    def send(self, frame):
        if self.is_open:
            if (seconds := self._travel(self, frame)) is None:
                self.close()
            else:
                self._post(seconds, frame)

    def close(self):
        if self.is_open:
            self.is_open = False
            later(0, self._call, self.receiver.connection_lost)
            self._post(self._travel(self, None), None)

    def _post(self, seconds, frame):
        now = asyncio.get_running_loop().time()
        self._last_arrival = max(self._last_arrival, now + seconds)
        self._on_the_way.append(frame)
        later(self._last_arrival - now, self._arrive)

    def _arrive(self):
        frame, other = self._on_the_way.popleft(), self.other
        if frame is None:
            other.close()
        elif other.is_open:
            other._call(other.receiver.frame_received, frame)

    def _call(self, function, *args):
        if self.process is None:
            function(*args)
        elif not self.process.dead:
            self.process.run(function, *args)


class _Deaf:
    def frame_received(self, frame):
        pass

    def connection_lost(self):
        pass


def _unanswered(end):
    """All that an end has sent and not had answered. No frame can arrive without those before it."""
    sent = end.receiver._on_update.__self__._sent
    return encode((wire.VERSION, True, [(number, each.data) for number, each in sent.items()]))


class FaultyTransport:
    """One process's way to a state actor. For the caller, `process` and `crash` are None."""

    def __init__(self, name, state, faults, process=None, crash=None):
        self._name = name
        self._state = state
        self._faults = faults
        self._process = process
        self._crash = crash
        self._loop = asyncio.get_running_loop()
        self._cut_until = 0.0

    async def connect(self, receiver):
        await asyncio.sleep(self._faults.seconds(0.01))
        if self._loop.time() < self._cut_until or self._state.process.dead:
            raise ClusterError("out of reach")
        return self._join(End(self._process, self._outwards), receiver, self._homewards)

    def _join(self, ours, receiver, homewards):
        theirs = End(self._state.process, homewards)
        ours.other, theirs.other = theirs, ours
        ours.receiver, theirs.receiver = receiver, self._state.accept(theirs)
        return ours

    def _outwards(self, end, frame):
        if frame is None:
            return self._delay()
        if self._crash is None and self._strikes("stale duplicate of a person's request"):
            later(self._faults.random.uniform(0, 3 * HOST_TIMEOUT_SECONDS), self._repeat, _unanswered(end))
        if self._strikes("stale duplicate"):
            # Once soon, and once so late that its run may have been deleted, and its id used again.
            for seconds in (
                self._faults.seconds(1),
                self._faults.random.uniform(1, 3 * HOST_TIMEOUT_SECONDS),
            ):
                later(seconds, self._repeat, _unanswered(end))
        if self._crash and self._strikes("host crash before a write"):
            self._crash()
            return None
        if self._crash and self._strikes("host crash after a write"):
            later(0, self._crash)
        return None if self._strikes("connection broken under a request") else self._delay()

    def _homewards(self, end, frame):
        return None if frame and self._strikes("connection broken under a response") else self._delay()

    def _repeat(self, frame):
        """As if it had been held up on a connection that its sender has long given up."""
        if not self._state.process.dead:
            ghost = self._join(End(None, lambda *_: 0), _Deaf(), lambda *_: 0)
            ghost.send(frame)
            ghost.close()

    def _delay(self):
        now = self._loop.time()
        if self._crash and now >= self._cut_until and self._strikes("host cut off"):
            self._cut_until = now + HOST_TIMEOUT_SECONDS + self._faults.random.uniform(0.3, 3)
        seconds = self._faults.seconds(1.0 if self._strikes("message delayed") else 0.01)
        return max(seconds, self._cut_until - now)

    def _strikes(self, fault):
        return self._faults.strikes(fault, self._name)
