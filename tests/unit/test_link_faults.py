import asyncio
import contextvars
import weakref
from unittest.mock import DEFAULT, Mock

import msgspec
import pytest

from elenco.actors.protocol import link, wire
from elenco.actors.protocol.channel import InProcessTransport


class Shard:
    """Answers every request, and sends a notice with each welcome."""

    def __init__(self, channel):
        self._channel = channel

    def frame_received(self, frame):
        *_, requests = msgspec.msgpack.decode(frame, type=tuple[object, bool, list[tuple[int, wire.Request]]])
        for number, request in requests:
            if isinstance(request, wire.Hello):
                update = wire.Update([(number, wire.Welcome(60))], [wire.Drop("run", "1", "0", 1)])
            else:
                update = wire.Update([(number, None)], [])
            self._channel.send(link.encode(update))

    def connection_lost(self):
        pass


@pytest.mark.parametrize("place", ["connect", "greeting", "connected", "notice"])
async def test_a_link_logs_an_unexpected_error_once_and_connects_again(place, caplog):
    link._log_once.cache_clear()
    transport = Mock(wraps=InProcessTransport(Shard))
    peer = Mock(link.Peer, greeting=Mock(wraps=wire.Hello))
    faults = [KeyError(place), KeyError(place)]

    def fail_twice(*_):
        if faults:
            raise faults.pop()
        return DEFAULT

    getattr(transport if place == "connect" else peer, place).side_effect = fail_twice
    opened = link.Link(transport, peer)
    opened.open()
    try:
        assert await asyncio.wait_for(opened.request(wire.Sync()), 20) is None
    finally:
        await opened.close()
    assert transport.connect.call_count == 3
    assert [record.exc_info[1].args for record in caplog.records] == [(place,)]


async def test_a_request_that_waits_for_a_batch_does_not_keep_its_senders_context():
    unopened, sender = link.Link(InProcessTransport(Shard), Mock(link.Peer)), contextvars.Context()
    message = asyncio.Event()  # anything that can be referred to weakly
    sender.run(contextvars.ContextVar("message").set, message)
    sender.run(unopened.send, wire.Sync(), within=60)
    kept = weakref.ref(message)
    del sender, message
    assert kept() is None
