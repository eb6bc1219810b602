"""Servers behind TLS, and behind the proxy that the environment names."""

import datetime
import itertools
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import UNLIMITED
from tests.support.upstreams import Upstreams, error_code, report

FAR = "far.test"  # no resolver is asked for it: only the proxy knows where it is
LOGIN, ENCODED_LOGIN = "me:hunter2", b"bWU6aHVudGVyMg=="
CONSENTS = [
    b"HTTP/1.1 200 Connected\r\n\r\n",
    b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
    b"HTTP/1.1 204 Yes\nConnection: close\n\n",
]


def write_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=tests"), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName(FAR)])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(pem))


def splice(near, port, start=b""):
    with socket.create_connection(("127.0.0.1", port)) as far:
        far.sendall(start)
        while True:
            source = select.select([near, far], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (far if source is near else near).sendall(data)


@contextmanager
def listening(handle, tls=None):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            with (
                suppress(OSError),
                tls.wrap_socket(near, server_side=True) if tls else near as near,
            ):
                handle(near)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


class Network(ExitStack):
    """One server, also behind TLS, and a proxy that leads to it, also behind TLS."""

    def __init__(self, folder):
        super().__init__()
        self.certificate, self.proxy_saw = folder / "tls.pem", []
        self._consents = itertools.cycle(CONSENTS)
        write_certificate(self.certificate)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate)
        upstreams = self.enter_context(Upstreams(folder))
        upstreams.add("server", "stream")
        self.server = upstreams.http["server"]
        self._plain, self.path = urlsplit(self.server.url).port, urlsplit(self.server.url).path
        self.secure = self.enter_context(listening(lambda near: splice(near, self._plain), tls))
        self.proxies = {
            "http": f"127.0.0.1:{self.enter_context(listening(self._proxy))}",
            "https": f"localhost:{self.enter_context(listening(self._proxy, tls))}",
        }

    def _proxy(self, near):
        start = near.recv(65536)
        self.proxy_saw.append(start)
        if b"Proxy-Authorization: Basic " + ENCODED_LOGIN not in start:
            near.sendall(b"HTTP/1.1 407 Sign in\r\nContent-Length: 0\r\n\r\n")
        elif start.startswith(b"CONNECT "):
            near.sendall(next(self._consents))
            splice(near, self.secure)
        else:  # only a connection's first request is rewritten
            splice(near, self._plain, start.replace(b"http://" + FAR.encode(), b"", 1))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as network:
        yield network


@pytest.fixture
def gateway_to(network, new_gateway):
    def make(proxy=None, **origins):
        config = "".join(
            f'[upstreams.{name}]\nurl = "{origin}{network.path}"\npublic = true\n'
            'headers = { X-Key = "for-the-server", Connection = "close" }\n'
            for name, origin in origins.items()
        )
        env = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": None, "NO_PROXY": None}
        env |= {"HTTP_PROXY": None, "HTTPS_PROXY": None, "SSL_CERT_FILE": network.certificate}
        network.proxy_saw.clear()
        return new_gateway(UNLIMITED + config, env=env)

    return make


def problem(gateway, name):
    result = gateway.call(name, "act")
    assert error_code(result) == "tool_unavailable"
    return result["content"][0]["text"]


def test_a_certificate_must_be_for_the_host_and_loopback_needs_no_proxy(network, gateway_to):
    places = {"right": "https://localhost", "wrong": "https://127.0.0.1"}
    places = {name: f"{place}:{network.secure}" for name, place in places.items()}
    gateway = gateway_to(network.proxies["http"], **places)
    assert report(gateway, "right")
    assert "TLS certificate" in problem(gateway, "wrong")
    assert not network.proxy_saw


@pytest.mark.parametrize("route", ["direct", "tunnel"])
def test_a_large_answer_outlives_its_connection(network, gateway_to, route):
    places = {"direct": f"https://localhost:{network.secure}", "tunnel": f"https://{FAR}"}
    gateway = gateway_to(f"{LOGIN}@{network.proxies['http']}", **places)
    for size in (400_000, 600_000, 1_000_000, 3_000_000) * 2:
        assert len(gateway.call(route, "act", {"size": size})["content"][0]["text"]) == size
    assert "Traceback" not in gateway.output


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_shows_the_proxy_only_the_host(network, gateway_to, scheme):
    proxy = f"{scheme}://{LOGIN}@{network.proxies[scheme]}"
    gateway = gateway_to(proxy, far=f"https://{FAR}", impostor="https://other.test")
    assert report(gateway, "far")
    assert {seen.split(b"\r\n")[0] for seen in network.proxy_saw} == {
        b"CONNECT far.test:443 HTTP/1.1"
    }
    assert b"for-the-server" not in b"".join(network.proxy_saw)
    headers = network.server.received("tools/call")[-1].headers
    assert (headers["host"], headers["x-key"]) == (FAR, "for-the-server")
    assert "proxy-authorization" not in headers
    assert "TLS certificate" in problem(gateway, "impostor")


def test_a_plain_request_names_its_whole_url_to_the_proxy(network, gateway_to):
    gateway = gateway_to(f"{LOGIN}@{network.proxies['http']}", far=f"http://{FAR}")
    assert report(gateway, "far")
    assert network.proxy_saw[0].startswith(f"POST http://{FAR}{network.path} HTTP/1.1".encode())


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("http://me:wrong-hunter2@", "its proxy answered HTTP 407"),
        ("socks5://", "its proxy is not"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_named_as_the_cause(network, gateway_to, start, words):
    gateway = gateway_to(start + network.proxies["http"], far=f"https://{FAR}")
    assert words in problem(gateway, "far")
    assert "hunter2" not in gateway.output
