"""The security options of a database URL, against a PostgreSQL that serves TLS."""

import shutil

import pytest

from tests.support.commands import command, fails
from tests.support.postgres import Postgres, find_binaries
from tests.support.system import run_checked

WARNING = "identity is not verified"


@pytest.fixture(scope="module")
def server():
    """Its certificate is self-signed, for 127.0.0.1 and db.invalid, and it speaks TLS 1.2 only."""
    if not find_binaries():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        data = server.folder / "data"
        run_checked(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=db"),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:db.invalid"),
            *("-keyout", data / "server.key", "-out", data / "server.crt"),
        )
        shutil.chown(data / "server.key", data.owner())
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\nssl_max_protocol_version = 'TLSv1.2'\n")
        server.stop()
        server.start()
        server.certificate = data / "server.crt"
        yield server


@pytest.fixture
def gateway(new_gateway):
    return new_gateway(start=False)


def warnings(gateway, url):
    gateway.env["GATEWAY_DATABASE_URL"] = url
    done = command(gateway, "migrate")
    assert done.exit_code == 0, done.output
    return done.stderr


@pytest.mark.parametrize(
    "options",
    ["channel_binding=require", "sslmode=require&channel_binding=require", "gssencmode=require"],
)
def test_a_certificate_is_verified_instead_or_there_is_a_warning(gateway, server, options):
    url = f"{server.url}?{options}"
    [line] = warnings(gateway, url).splitlines()
    for part in (WARNING, options.split("&")[-1], "self-signed", "verify-full&sslrootcert=FILE"):
        assert part in line
    assert warnings(gateway, f"{url}&sslrootcert={server.certificate}") == ""
    gateway.env["SSL_CERT_FILE"] = str(server.certificate)
    assert warnings(gateway, url) == ""
    assert "mismatch" in warnings(gateway, url.replace("127.0.0.1", "localhost"))


def test_there_is_a_warning_without_tls_and_none_without_the_option(gateway, server, new_gateway):
    plain = new_gateway(dialect="postgresql", start=False).database_url
    assert "has no TLS" in warnings(gateway, f"{plain}?channel_binding=require")
    assert WARNING in warnings(gateway, f"{server.url}?sslmode=disable&channel_binding=require")
    assert warnings(gateway, f"{server.url}?sslmode=require&channel_binding=prefer") == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("sslrootcert=system&ssl_min_protocol_version=TLSv1.3", "protocol version"),
        ("sslrootcert=system&sslcrl=missing.crl", "sslcrl cannot be used"),
        ("sslrootcert=system&sslcrldir=.", "unable to get certificate CRL"),
        ("sslcrldir=.", "sslcrldir needs sslmode"),
        ("sslcertmode=require", "sslcertmode"),
        ("requirepeer=postgres", "requirepeer"),
        ("require_auth=scram-sha-256", "require_auth"),
    ],
)
def test_no_other_security_option_is_dropped(gateway, server, options, cause):
    gateway.env["SSL_CERT_FILE"] = str(server.certificate)
    gateway.env["GATEWAY_DATABASE_URL"] = f"{server.url}?{options}"
    assert cause in fails(gateway, "migrate")


def test_with_hostaddr_the_certificate_must_name_the_host(gateway, server):
    verified = f"sslmode=verify-full&sslrootcert={server.certificate}"
    named = server.url.replace("127.0.0.1", "db.invalid")
    for mode in ("prefer", "require", f"verify-ca&sslrootcert={server.certificate}"):
        assert warnings(gateway, f"{named}?hostaddr=127.0.0.1&sslmode={mode}") == ""
    assert warnings(gateway, f"{named}?hostaddr=127.0.0.1&{verified}") == ""
    other = server.url.replace("127.0.0.1", "other.invalid")
    gateway.env["GATEWAY_DATABASE_URL"] = f"{other}?hostaddr=127.0.0.1&{verified}"
    assert "not valid for 'other.invalid'" in fails(gateway, "serve", "--port", "0")  # on uvloop
    gateway.env["GATEWAY_DATABASE_URL"] = f"{named}?hostaddr=127.0.0.1&sslmode=verify-ca"
    assert "needs sslrootcert" in fails(gateway, "migrate")


def test_a_host_name_that_cannot_be_kept_from_tls_gets_a_warning(gateway, server):
    assert "sslsni has no effect" in warnings(gateway, f"{server.url}?sslsni=0")
