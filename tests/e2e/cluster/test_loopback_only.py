"""Under strace, in a network with no way out, the embedded Ray uses loopback and unix sockets only."""

import ipaddress
import re
from collections import Counter

import pytest
from callers import unshared

# The second interface gives Ray an outward address to choose. It has no gateway, and its peer is here too.
NETWORK = """
ip link set lo up &&
ip link add name outward type veth peer name nowhere &&
ip address add 192.0.2.1/24 dev outward &&
ip link set outward up && ip link set nowhere up &&
exec "$@"
"""
CALLS = "connect,bind,listen,sendto,sendmsg,sendmmsg"
_CALL = re.compile(r"^\d+ +(\w+)\(")
_GIVEN = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
_LISTENING = re.compile(r"listen\(\d+<TCP(?:v6)?:\[\[?([^>]*?)\]?(?::\d+)?\]>")


def audit(lines):
    """How often each call named an IP address, and the lines where that was not loopback."""
    counts, offences = Counter(), []
    for line in lines:
        hosts = [v4 or v6 for v4, v6 in _GIVEN.findall(line)] + _LISTENING.findall(line)
        if hosts:
            counts[call[1] if (call := _CALL.match(line)) else "resumed"] += 1
        if not all(map(is_loopback, hosts)):
            offences.append(line)
    return counts, offences


def is_loopback(host):
    if host.isdigit():  # strace shows the inode of a socket that was never bound
        return False
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_audit_tells_loopback_from_the_rest():
    def v4(host):
        return f'{{sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("{host}")}}'

    def v6(host):
        return f'{{sa_family=AF_INET6, sin6_port=htons(0), inet_pton(AF_INET6, "{host}", &sin6_addr)}}'

    good = [
        f"7  connect(3<TCP:[11]>, {v4('127.0.0.1')}, 16) = 0",
        f"7  bind(3<TCPv6:[11]>, {v6('::ffff:127.0.0.1')}, 28) = 0",
        "7  listen(3<TCP:[127.0.0.1:80]>, 128) = 0",
        "7  listen(3<TCPv6:[[::1]:80]>, 128) = 0",
        '7  connect(3<UNIX-STREAM:[11]>, {sa_family=AF_UNIX, sun_path="/run/a"}, 9) = 0',
    ]
    bad = [
        f"7  connect(3<TCP:[11]>, {v4('198.51.100.7')}, 16 <unfinished ...>",
        f'7  sendto(3<UDP:[11]>, ""..., 30, 0, {v4("192.0.2.53")}, 16) = -1 ENETUNREACH',
        f"7  <... sendmmsg resumed>[{{msg_hdr={{msg_name={v4('192.0.2.53')}}}}}], 1, 0) = 1",
        f"7  bind(3<TCP:[11]>, {v4('0.0.0.0')}, 16) = 0",
        f"7  bind(3<TCPv6:[11]>, {v6('::')}, 28) = 0",
        "7  listen(3<TCP:[0.0.0.0:80]>, 128) = 0",
        "7  listen(3<TCPv6:[[::]:80]>, 128) = 0",
        "7  listen(3<TCP:[11]>, 128) = 0",
    ]
    assert audit(good) == ({"connect": 1, "bind": 1, "listen": 2}, [])
    assert audit(good + bad)[1] == bad


@pytest.mark.ray
async def test_the_embedded_ray_stays_on_loopback(caller):
    trace = caller.folder / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-s0", f"--trace={CALLS}", "-o", str(trace)]
    program = """
        import ray  # first, so that it has read its settings before Elenco can choose them

        def crash() -> str:
            if not Path("crashed").exists():
                Path("crashed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return "done"

        print(e.run_sync(agent(crash), "go", metrics_port=9464).output)
    """
    assert await caller.run(program, under=unshared("--net", "sh", "-c", NETWORK, "sh", *strace)) == ["done"]
    counts, offences = audit(trace.read_text().splitlines())
    print(dict(counts))
    assert not offences
    assert all(counts[call] for call in ("connect", "bind", "listen"))
    assert not caller.leftovers()
