"""Where the database is, as hosts and people write it."""

import secrets
import sqlite3
import stat
from urllib.parse import quote, urlsplit

import pytest

from tests.support import free_port
from tests.support.commands import fails, succeeds

PASSWORD = "p@ss/w:rd?#%+é"


@pytest.fixture
def gateway(new_gateway):
    return new_gateway(start=False, env={"GATEWAY_DATABASE_URL": None})


@pytest.fixture(scope="module")
def login(gateways):
    """A user with an awkward password, and the location of a database that it may use."""
    owner = gateways(dialect="postgresql", start=False)
    user = f"user_{secrets.token_hex(4)}"
    owner.sql(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{PASSWORD}'".replace(":", "\\:"))
    parts = urlsplit(owner.database_url)
    yield user, parts.netloc.rpartition("@")[2] + parts.path
    owner.sql(f"DROP ROLE {user}")


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("postgres", ""),
        ("postgresql", "?sslmode=prefer&application_name=x"),
        ("postgresql+asyncpg", "?ssl=false"),
        ("postgresql", "?channel_binding=require&pgbouncer=true&connect_timeout=10"),
        ("postgres", "?schema=public&supa=base-pooler.x&pool_timeout=9&keepalives_idle=30"),
        ("postgresql+asyncpg", "?prepared_statement_cache_size=0&keepalives=1"),
    ],
)
def test_urls_as_hosting_providers_write_them(gateway, login, scheme, options):
    user, place = login
    gateway.env["DATABASE_URL"] = f"{scheme}://{user}:{quote(PASSWORD, safe='')}@{place}{options}\n"
    assert succeeds(gateway, "migrate")["database"] == f"postgresql://{user}@{place}"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://{user}:hunter2@{place}", "password authentication failed"),
        ("postgresql://{user}:{password}@{place}_x", "does not exist"),
        ("postgresql://{user}:{password}@{place}?sslmode=require", "SSL"),
        ("postgresql://{user}:{password}@{place}?sslmode=no-verify", "rejected SSL"),
        ("postgresql://{user}:{password}@{place}?sslrootcert=system", "rejected SSL"),
        ("postgresql://{user}:{password}@{place}?sslmode=maybe", "sslmode"),
        ("postgresql://u:hunter2@127.0.0.1:{closed}/db", "the connection was refused"),
        ("postgresql://{user}:{password}@{place}?requiressl=1", "rejected SSL"),
        ("postgresql://{user}:{password}@{place}?hostaddr=localhost", "one IP address for each"),
        ("postgresql://{user}:{password}@{place}?oauth_client_secret=hunter2", "cannot honour"),
        ("postgresql://u:hunter2@127.0.0.1:99999/db", "cannot be read"),
        ("postgresql://u:hunter2/x@127.0.0.1:{closed}/db", "percent-escaped"),
        ("postgresql://u:hunter2#x@127.0.0.1:{closed}/db", "percent-escaped"),
        ("mysql://u:hunter2@127.0.0.1/db", "must start with postgresql://"),
        ("sqlite:///:memory:", "a file's path"),
        ("sqlite:///{folder}/gateway.toml/x.db", "Cannot use the database"),
        ("sqlite:///{folder}/gateway.toml", "not a database"),
    ],
)
def test_a_database_that_cannot_be_used_gets_one_sentence(gateway, login, url, cause):
    gateway.config_path.write_text("# " * 100)
    user, place = login
    password = quote(PASSWORD, safe="")
    gateway.env["DATABASE_URL"] = url.format(
        user=user, password=password, place=place, closed=free_port(), folder=gateway.folder
    )
    sentence = fails(gateway, "serve", "--port", "0")
    assert cause in sentence
    assert "hunter2" not in sentence
    assert password not in sentence


def test_the_tables_go_to_the_schema_that_the_url_names(new_gateway):
    gateway = new_gateway(dialect="postgresql", start=False)
    gateway.sql('CREATE SCHEMA "My Own"')
    url = gateway.database_url
    gateway.env["GATEWAY_DATABASE_URL"] = url + ("&" if "?" in url else "?") + "schema=My%20Own"
    succeeds(gateway, "agent", "create", "apart")
    assert gateway.sql('SELECT name FROM "My Own".gateway_agents') == [{"name": "apart"}]


def test_the_gateways_own_variable_wins(gateway):
    own = f"sqlite:///{gateway.folder / 'own ?#%.db'}"
    gateway.env |= {"GATEWAY_DATABASE_URL": own, "DATABASE_URL": "mysql://"}
    assert succeeds(gateway, "migrate")["database"] == own
    assert (gateway.folder / "own ?#%.db").stat().st_size


def test_with_no_url_the_data_folder_is_made_for_its_owner_only(gateway):
    folder = gateway.folder / "new" / "data"
    gateway.env["GATEWAY_DATA_DIR"] = str(folder)
    assert succeeds(gateway, "migrate")["database"] == f"sqlite:///{folder / 'gateway.db'}"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "gateway.db")]
    assert modes == [0o700, 0o600]


def test_libpqs_options_are_honoured_or_harmless(gateway, login):
    user, place = login
    port, name = place.partition(":")[2].split("/")
    gateway.database_url = (
        f"postgresql://{user}:{quote(PASSWORD, safe='')}@/{name}?hostaddr=127.0.0.1&port={port}"
        "&fallback_application_name=spare&options=-cwork_mem%3D5MB&client_encoding=auto&sslsni=1"
        "&sslcertmode=allow&gssdelegation=0&load_balance_hosts=random&replication=off&requiressl=0"
        "&min_protocol_version=3.0&max_protocol_version=latest&sslkeylogfile=unused"
    )
    [row] = gateway.sql(
        "SELECT current_setting('application_name') AS name, current_setting('work_mem') AS memory"
    )
    assert row == {"name": "spare", "memory": "5MB"}


def test_an_old_sqlite_gets_one_sentence(gateway, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    assert "has SQLite 3.34.1, and the gateway needs 3.35" in fails(gateway, "migrate")
    assert not (gateway.data_dir / "gateway.db").exists()
