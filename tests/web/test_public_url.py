"""The setting public_url, and the address that commands print without it."""

import json
from pathlib import Path

import pytest

from gateway.config.load import settings_from
from gateway.errors import OperatorError
from tests.support.admins import new_admin
from tests.support.commands import command, succeeds

PUBLIC = "https://gw.example/mcp"  # its path is also a route


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(f'public_url = "{PUBLIC}"')


def read(url):
    return settings_from({"public_url": url}, Path("gateway.toml")).public_url


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" HTTPS://GW.Example:443/Gw/ ", "https://gw.example/Gw"),
        ("http://[::1]:8080/", "http://[::1]:8080"),
        ("https://ação.example/a/b", "https://xn--ao-siap.example/a/b"),
        ("${NO_SUCH_VARIABLE:-}", None),
    ],
)
def test_it_is_written_as_a_browser_would(typed, meant):
    assert read(typed) == meant


@pytest.mark.parametrize(
    "typed",
    [
        "gw.example",
        "ftp://x",
        "https://*.x",
        "https://u:p@x",
        "https://x?a",
        "https://x//y",
        "https://x/a;b",
    ],
)
def test_a_bad_value_is_named(typed):
    with pytest.raises(OperatorError, match="public_url: should"):
        read(typed)


@pytest.mark.parametrize("path", ["/mcp", "/admin/sign-in"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "GW.example:443"}, 200),
        ({"host": "gw.example", "origin": "https://gw.example"}, 200),
        ({"origin": "https://gw.example"}, 200),  # a proxy that does not pass Host on
        ({"origin": "http://gw.example"}, 403),
        ({"origin": "https://gw.example:8443"}, 403),
        ({"host": "gw.example", "origin": "https://other.example"}, 403),
        ({"host": "other.example", "origin": "https://gw.example"}, 403),
    ],
)
def test_only_its_own_host_and_origin_are_added(gateway, path, headers, status):
    assert gateway.http.get(path, headers=headers).status_code == status


def test_its_path_need_not_be_stripped(gateway):
    for path in ("/mcp/office", "/mcp/mcp/office"):
        assert gateway.http.get(path).json()["server"]["serverInfo"]["name"] == "gateway-office"
    response = gateway.http.post("/mcp/admin/sign-in", data={"token": new_admin(gateway).token})
    assert response.headers["location"] == "/mcp/admin"
    assert "Secure" in response.headers["set-cookie"]


def test_commands_print_it(gateway):
    assert json.loads(gateway.output.splitlines()[0])["public_url"] == PUBLIC
    printed = command(gateway, "agent", "create", "one", "--allow", "analytics").stdout
    assert printed.count(f"{PUBLIC}/mcp/analytics") == 2


def test_connect_prints_it_and_import_recognizes_it(gateway):
    configuration = json.dumps(succeeds(gateway, "connect", "cursor")["configuration"])
    assert f"{PUBLIC}/mcp?" in configuration
    (gateway.folder / "client.json").write_text(configuration)
    assert (
        "this gateway itself" in command(gateway, "import", gateway.folder / "client.json").output
    )


def test_a_link_needs_none_of_the_files_other_variables(new_gateway):
    gateway = new_gateway(f'public_url = "{PUBLIC}"\nname = "${{UNSET}}"', start=False)
    assert succeeds(gateway, "admin", "create", "ops")["link"].startswith(
        f"{PUBLIC}/admin/sign-in#"
    )


def test_without_it_commands_print_the_address_of_a_server_that_runs(new_gateway):
    def printed():
        return succeeds(first, "admin", "link", "ops")["link"].partition("/admin")[0]

    first = new_gateway()
    succeeds(first, "admin", "create", "ops")
    assert f"'{first.url}/mcp?" in command(first, "agent", "create", "one").stdout
    elsewhere = first.replica(start=False)
    elsewhere.env["GATEWAY_DATABASE_URL"] = f"sqlite:///{first.folder / 'other.db'}"
    assert ":8080/" in succeeds(elsewhere, "admin", "create", "ops")["link"]
    second = first.replica()
    first.stop()
    assert printed() == second.url
    second.kill()
    assert printed() == "http://127.0.0.1:8080"
    assert list((first.data_dir / "servers").iterdir()) == []
