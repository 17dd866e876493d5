"""Links follow the settings of their node: Ray's TLS, and the ports that a firewall allows."""

import socket

import pytest
from support.certificates import Authority

from elenco.actors.errors import DefinitionError
from elenco.cluster.runtime.engines.ray import transport

PROGRAM = """
    from elenco.actors.protocol import sockets

    connect = sockets.connect

    def watched(endpoint, receiver, credentials):
        print(endpoint.host, endpoint.port, "TLS" if endpoint.certificate else "plain")
        return connect(endpoint, receiver, credentials)

    def greet() -> str:
        return "hello"

    sockets.connect = watched
    print(e.run_sync(agent(greet), "go").output)
"""


@pytest.mark.ray
async def test_links_use_rays_certificates_and_the_allowed_ports(caller, tmp_path):
    authority = Authority(tmp_path / "authority")
    certificate, key = authority.files("node")
    # While a port is bound, the system gives it to no one who does not ask for it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        caller.start(
            PROGRAM,
            RAY_USE_TLS="1",
            RAY_TLS_SERVER_CERT=certificate,
            RAY_TLS_SERVER_KEY=key,
            RAY_TLS_CA_CERT=authority.file,
            ELENCO_LINK_PORTS=f"{port}-{port}",
        )
        code, out, err = await caller.finish()
    assert code == 0 and "Traceback" not in err, err  # With TLS, Ray's gRPC prints a warning at exit.
    *links, output = out.splitlines()
    assert (set(links), output) == ({f"127.0.0.1 {port} TLS"}, "hello")


@pytest.mark.parametrize("ports", ["20000", "9-8", "0-5", "1-70000", "a-b"])
def test_ports_that_are_not_a_range_are_refused(monkeypatch, ports):
    monkeypatch.setenv("ELENCO_LINK_PORTS", ports)
    with pytest.raises(DefinitionError, match=f"ELENCO_LINK_PORTS={ports} is not a range of ports"):
        transport._allowed_ports()


def test_tls_without_certificates_is_an_error_and_not_a_plain_link(monkeypatch):
    monkeypatch.setenv("RAY_USE_TLS", "True")
    monkeypatch.delenv("RAY_TLS_SERVER_CERT", raising=False)
    with pytest.raises(DefinitionError, match="its certificates cannot be loaded"):
        transport.transports("runtime", ["(state)"])
