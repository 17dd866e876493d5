"""Channels on real loopback sockets, on both event loops."""

import asyncio
import functools
import os
import random
import resource
import signal
import socket
import sys
import tracemalloc
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest
import uvloop
from support.certificates import Authority

from elenco.actors.errors import ClusterError
from elenco.actors.protocol import handshake, sockets
from elenco.actors.protocol.channel import MAX_REQUEST_FRAME_BYTES
from elenco.actors.protocol.frames import FrameReader, FrameTooLarge, framed
from elenco.actors.protocol.sockets import Listener, connect
from elenco.cluster.runtime.tuning import allow_many_connections

LOOPBACK = "127.0.0.1"
HELLO_BYTES = len(handshake.GREETING) + handshake.NONCE_BYTES + handshake.SIGNATURE_BYTES


def on_both_loops(test):
    """Runs the test on each loop, and fails it if the loop has an error to report."""

    @functools.wraps(test)
    def run(**fixtures):
        for new_loop in (asyncio.new_event_loop, uvloop.new_event_loop):
            errors = []
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.get_loop().set_exception_handler(lambda _, error, errors=errors: errors.append(error))
                runner.run(asyncio.wait_for(test(**fixtures), 60))
            assert not errors

    return run


class Inbox:
    """A receiver. After its frames it gives None, for the end."""

    def __init__(self, channel=None):
        self.channel = channel
        self.events = asyncio.Queue()

    def frame_received(self, frame):
        assert type(frame) is bytes
        self.events.put_nowait(frame)

    def connection_lost(self):
        self.events.put_nowait(None)

    async def rest(self):
        frames = []
        while (frame := await self.events.get()) is not None:
            frames.append(frame)
        await asyncio.sleep(0)
        assert self.events.empty()
        return frames


class Shard(ExitStack):
    def __init__(self, credentials=None):
        super().__init__()
        self.credentials = credentials
        self.accepted = asyncio.Queue()
        self.listener = Listener(self._accept, LOOPBACK, credentials)
        self.endpoint = self.listener.endpoint
        self.callback(self.listener.close)

    def _accept(self, channel):
        self.accepted.put_nowait(inbox := Inbox(channel))
        self.callback(channel.close)
        return inbox

    async def link(self):
        """The peer's end and the shard's."""
        peer = Inbox()
        peer.channel = await connect(self.endpoint, peer, self.credentials)
        self.callback(peer.channel.close)
        return peer, await self.accepted.get()

    async def still_serves(self):
        assert self.accepted.empty()
        peer, ours = await self.link()
        peer.channel.send(b"ping")
        return await ours.events.get() == b"ping"

    def bare(self):
        """A connection that has said nothing."""
        sock = self.enter_context(socket.create_connection((LOOPBACK, self.endpoint.port)))
        sock.setblocking(False)
        return sock

    async def authenticated(self):
        await handshake.greet(sock := self.bare(), self.endpoint.secret)
        return sock, await self.accepted.get()


async def until_closed(sock):
    received = b""
    with suppress(ConnectionResetError):
        while data := await asyncio.get_running_loop().sock_recv(sock, 2**20):
            received += data
    return received


def is_open(sock):
    try:
        return bool(sock.recv(1, socket.MSG_PEEK))
    except OSError as error:
        return isinstance(error, BlockingIOError)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture(params=["plain", "tls"])
def credentials(request, authority):
    return authority.issue("node") if request.param == "tls" else None


@pytest.fixture
def patient(monkeypatch):
    """No timer ends a handshake, so a connection that closes was closed for what it did."""
    monkeypatch.setattr(sockets, "HANDSHAKE_SECONDS", 600)


def read_whole(stream, limit):
    """The frames of a stream, and whether one was too large, worked out without the reader."""
    frames = []
    while len(stream) >= 8:
        length, stream = int.from_bytes(stream[:8]), stream[8:]
        if length > limit:
            return frames, True
        if length > len(stream):
            break
        frames.append(stream[:length])
        stream = stream[length:]
    return frames, False


def test_any_bytes_in_any_pieces_are_read_as_they_would_be_whole():
    endings = set()
    for seed in range(2_000):
        dice = random.Random(seed)
        stream = bytearray().join(
            framed(dice.randbytes(dice.choice([0, 1, 7, 8, 9, 60, 300, 300, 301])))
            for _ in range(dice.randrange(8))
        )
        stream += dice.choice([b"", bytes(dice.randrange(20)), dice.randbytes(dice.randrange(20))])
        for _ in range(dice.randrange(3) if stream else 0):
            stream[dice.randrange(len(stream))] = dice.randrange(256)
        stream = bytes(stream)
        cuts = sorted(dice.choices(range(len(stream) + 1), k=dice.choice([0, 3, 30, 300])))
        reader, frames, refused = FrameReader(300), [], False
        try:
            for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
                for frame in reader.feed(stream[start:end]):
                    frames.append(frame)
        except FrameTooLarge:
            refused = True
        assert (frames, refused) == read_whole(stream, 300), f"seed {seed}"
        endings.add((bool(frames), refused))
    assert len(endings) == 4


def test_an_announced_length_reserves_no_memory():
    reader = FrameReader(MAX_REQUEST_FRAME_BYTES)
    tracemalloc.start()
    try:
        assert not list(reader.feed(MAX_REQUEST_FRAME_BYTES.to_bytes(8) + b"a little"))
        assert tracemalloc.get_traced_memory()[1] < 2**16
    finally:
        tracemalloc.stop()


@on_both_loops
async def test_frames_arrive_whole_and_in_order_before_the_end(credentials):
    frames = [random.Random(size).randbytes(size) for size in (0, 1, 2**14, 9_000_000, 0, 70_000, 3)]
    with Shard(credentials) as shard:
        for order in (1, -1):
            sender, receiver = (await shard.link())[::order]
            for frame in frames:
                sender.channel.send(frame)
                receiver.channel.send(bytes(100_000))  # Unread data must not turn the close into a reset.
            sender.channel.close()
            sender.channel.send(b"dropped")
            assert await receiver.rest() == frames
            assert await sender.rest() == []
            receiver.channel.send(b"dropped")
            receiver.channel.close()
            await asyncio.sleep(0)
            assert receiver.events.empty()


@on_both_loops
async def test_an_idle_link_keeps_no_large_buffer(credentials):
    tracemalloc.start()
    try:
        with Shard(credentials) as shard:
            peer, ours = await shard.link()
            before = tracemalloc.get_traced_memory()[0]
            for size in (8_000_000, 1):
                for sender, receiver in ((peer, ours), (ours, peer)):
                    sender.channel.send(bytes(size))
                    assert len(await receiver.events.get()) == size
            assert tracemalloc.get_traced_memory()[0] - before < 100_000
    finally:
        tracemalloc.stop()


@on_both_loops
async def test_a_receiver_that_closes_gets_no_more_frames():
    with Shard() as shard:
        sock, ours = await shard.authenticated()
        ours.frame_received = lambda frame: (ours.events.put_nowait(frame), ours.channel.close())
        sock.send(framed(b"first") + framed(b"second"))
        assert await ours.rest() == [b"first"]


@on_both_loops
async def test_a_shard_may_speak_and_close_as_it_accepts(credentials):
    def accept(channel):
        channel.send(b"not now")
        channel.close()
        return ours

    peer, ours = Inbox(), Inbox()
    listener = Listener(accept, LOOPBACK, credentials)
    await connect(listener.endpoint, peer, credentials)
    assert peer.events.empty()
    assert (await peer.rest(), await ours.rest()) == ([b"not now"], [])
    listener.close()
    with pytest.raises(ClusterError, match=f"cannot connect to port {listener.endpoint.port}"):
        await connect(listener.endpoint, peer, credentials)


@on_both_loops
async def test_a_receiver_that_raises_loses_only_its_link(caplog):
    with Shard() as shard:
        peer, ours = await shard.link()
        ours.frame_received = lambda frame: 1 / 0
        peer.channel.send(b"poison")
        assert await peer.rest() == await ours.rest() == []
        assert "ZeroDivisionError" in caplog.text
        assert await shard.still_serves()


@on_both_loops
async def test_a_wrong_secret_is_refused(patient):
    with Shard() as shard:
        peer = Inbox()
        with pytest.raises(ClusterError, match="cannot connect"):
            await connect(replace(shard.endpoint, secret=bytes(32)), peer)
        assert await shard.still_serves()
        assert peer.events.empty()
        assert "secret" not in repr(shard.endpoint)


@on_both_loops
async def test_junk_is_closed_at_once_and_told_nothing(patient):
    junk = [b"G", b"GET / HTTP/1.1\r\n\r\n", framed(b"frame"), handshake.GREETING + bytes(60_000)]
    with Shard() as shard:
        for data in junk + [random.Random(seed).randbytes(seed) for seed in range(8, 200, 7)]:
            (sock := shard.bare()).send(data)
            assert await until_closed(sock) == b""
        assert await shard.still_serves()


@on_both_loops
async def test_a_recorded_handshake_shows_no_secret_and_cannot_be_replayed(patient):
    loop = asyncio.get_running_loop()
    with Shard() as shard:
        near, tap = map(shard.enter_context, socket.socketpair())
        near.setblocking(False)
        tap.setblocking(False)
        greeting, far, heard = (
            loop.create_task(handshake.greet(near, shard.endpoint.secret)),
            shard.bare(),
            [],
        )
        for source, target, size in ((tap, far, HELLO_BYTES), (far, tap, 64), (tap, far, 32)):
            heard.append(await handshake.receive_exactly(source, size))
            target.send(heard[-1])
        await greeting
        await shard.accepted.get()
        assert shard.endpoint.secret not in b"".join(heard)

        (replay := shard.bare()).send(heard[0] + heard[2] + framed(b"forged"))
        await until_closed(replay)
        (mirror := shard.bare()).send(heard[0])
        mirror.send((await handshake.receive_exactly(mirror, 64))[32:])
        await until_closed(mirror)
        assert await shard.still_serves()


@on_both_loops
async def test_a_peer_is_not_fooled_by_another_program_on_the_port(patient):
    async def echo(reader, writer):
        writer.write((await reader.readexactly(HELLO_BYTES))[-64:] + framed(b"forged"))
        writer.close()

    async with await asyncio.start_server(echo, LOOPBACK, 0) as server:
        peer = Inbox()
        with pytest.raises(ClusterError, match="does not have the link's secret"):
            await connect(sockets.Endpoint(*server.sockets[0].getsockname(), b"secret"), peer)
        assert peer.events.empty()


@on_both_loops
async def test_silence_in_the_handshake_ends_it_on_both_sides(monkeypatch):
    monkeypatch.setattr(sockets, "HANDSHAKE_SECONDS", 0.05)
    with Shard() as shard, socket.create_server((LOOPBACK, 0)) as deaf:
        silent, stalled = shard.bare(), shard.bare()
        stalled.send(handshake.GREETING)
        assert await until_closed(silent) == await until_closed(stalled) == b""
        with pytest.raises(ClusterError, match="no answer within"):
            await connect(sockets.Endpoint(*deaf.getsockname(), b"secret"), Inbox())


@on_both_loops
async def test_an_oversized_frame_is_refused_by_its_header():
    with Shard() as shard:
        sock, ours = await shard.authenticated()
        sock.send(framed(b"fine") + (MAX_REQUEST_FRAME_BYTES + 1).to_bytes(8))
        assert await ours.rest() == [b"fine"]
        await until_closed(sock)
        assert await shard.still_serves()


@on_both_loops
async def test_a_flood_of_strangers_is_bounded_and_displaces_no_peer(patient, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_HANDSHAKES", 16)
    monkeypatch.setattr(sockets, "ACCEPTS_PER_PASS", 2)
    loop = asyncio.get_running_loop()
    with Shard() as shard:
        # This peer greets in the middle of the flood, and is slow to answer its challenge.
        near, tap = map(shard.enter_context, socket.socketpair())
        near.setblocking(False)
        tap.setblocking(False)
        greeting = loop.create_task(handshake.greet(near, shard.endpoint.secret))
        hello = await handshake.receive_exactly(tap, HELLO_BYTES)
        flood = [shard.bare() for _ in range(50)]
        (slow := shard.bare()).send(hello)
        flood += [shard.bare() for _ in range(50)]
        assert await shard.still_serves()
        await until_closed(flood[-17])
        assert sum(map(is_open, flood)) <= 16

        tap.send(await handshake.receive_exactly(slow, 64))
        await greeting
        slow.send(tap.recv(32) + framed(b"late"))
        assert await (await shard.accepted.get()).events.get() == b"late"


@on_both_loops
async def test_hundreds_of_peers_connect_at_once(patient):
    allow_many_connections()
    with Shard() as shard:
        links = await asyncio.gather(*(shard.link() for _ in range(500)))
        for number, (peer, _) in enumerate(links):
            peer.channel.send(b"%d" % number)
        assert sorted([int(await ours.events.get()) for _, ours in links]) == list(range(500))


@on_both_loops
async def test_strangers_give_way_when_descriptors_run_out(patient):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Shard() as shard:
        strangers = [shard.bare() for _ in range(3)]
        assert await shard.still_serves()
        sock = shard.bare()
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            await until_closed(strangers[0])
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        await handshake.greet(sock, shard.endpoint.secret)
        assert await shard.accepted.get()


@on_both_loops
async def test_what_a_peer_will_not_read_is_dropped_after_close(monkeypatch):
    monkeypatch.setattr(sockets, "LINGER_SECONDS", 0.05)
    with Shard() as shard:
        sock, ours = await shard.authenticated()
        ours.channel.send(bytes(30_000_000))
        ours.channel.close()
        assert await ours.rest() == []
        while not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            await asyncio.sleep(0.01)
        assert len(await until_closed(sock)) < 30_000_000


@on_both_loops
async def test_a_listener_takes_the_first_free_port_that_it_is_allowed():
    with Shard() as shard:
        taken = shard.endpoint.port
        listener = Listener(Inbox, LOOPBACK, ports=[taken, 0])
        listener.close()
        assert listener.endpoint.port != taken
        assert listener.endpoint.secret != shard.endpoint.secret
        with pytest.raises(ClusterError, match="are all in use"):
            Listener(Inbox, LOOPBACK, ports=[taken])


FORKING_PEER = """
import asyncio, os, sys, uvloop
from elenco.actors.protocol.sockets import Endpoint, connect

async def main():
    channel = await connect(Endpoint("127.0.0.1", int(sys.argv[1]), bytes.fromhex(input())), None)
    if os.fork():
        channel.send(b"forked")
        await asyncio.Event().wait()
    print(input(), flush=True)
    os._exit(0)

uvloop.run(main())
"""


async def test_a_forked_child_does_not_keep_a_dead_peers_link_open():
    with Shard() as shard:
        (child_reads, we_write), pipe = os.pipe(), asyncio.subprocess.PIPE
        peer = await asyncio.create_subprocess_exec(
            sys.executable, "-c", FORKING_PEER, str(shard.endpoint.port), stdin=child_reads, stdout=pipe
        )
        shard.callback(os.close, child_reads)
        shard.callback(os.close, we_write)
        os.write(we_write, shard.endpoint.secret.hex().encode() + b"\n")
        ours = await shard.accepted.get()
        assert await ours.events.get() == b"forked"
        peer.send_signal(signal.SIGKILL)
        assert await asyncio.wait_for(ours.rest(), 30) == []
        os.write(we_write, b"the child lives\n")
        assert await peer.stdout.read() == b"the child lives\n"
        await peer.wait()


@on_both_loops
async def test_tls_hides_frames_and_notices_tampering(authority):
    heard, tampering = bytearray(), asyncio.Event()

    async def pump(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                heard.extend(data)
                writer.write(data[:-1] + bytes([data[-1] ^ tampering.is_set()]))
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, shard.endpoint.port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        relayed.set()

    with Shard(authority.issue("shard")) as shard:
        async with await asyncio.start_server(relay, LOOPBACK, 0) as server:
            peer, relayed = Inbox(), asyncio.Event()
            endpoint = replace(shard.endpoint, port=server.sockets[0].getsockname()[1])
            channel = await connect(endpoint, peer, authority.issue("peer"))
            channel.send(b"confidential")
            ours = await shard.accepted.get()
            assert await ours.events.get() == b"confidential"
            assert b"confidential" not in heard
            tampering.set()
            channel.send(b"altered")
            assert await ours.rest() == await peer.rest() == []
            await relayed.wait()


def test_tls_wants_the_shards_own_certificate_and_one_authority(authority, tmp_path):
    other = Authority(tmp_path / "other")

    @on_both_loops
    async def check():
        with Shard(authority.issue("shard")) as shard:
            peer = authority.issue("peer")
            with pytest.raises(ClusterError, match="another certificate than the shard's"):
                await connect(replace(shard.endpoint, certificate=peer.certificate), Inbox(), peer)
            with pytest.raises(ClusterError, match="CERTIFICATE_VERIFY_FAILED"):
                await connect(shard.endpoint, Inbox(), authority.issue("wary", trusting=other))
            with pytest.raises(ClusterError, match="only one end of the link"):
                await connect(shard.endpoint, Inbox())
            # In TLS 1.3 a client has finished its handshake before the server judges its certificate.
            await connect(shard.endpoint, outsider := Inbox(), other.issue("outsider", trusting=authority))
            assert await outsider.rest() == []
            assert await shard.still_serves()

    check()
