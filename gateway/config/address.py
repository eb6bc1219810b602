"""The gateway's address, for commands. For a request, see `gateway.web.addresses.public_url`."""

import json
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.config import environment
from gateway.config.load import parse_toml, read_text, settings_from
from gateway.config.models import Settings
from gateway.errors import OperatorError

logger = logging.getLogger("gateway.config")


def gateway_url(settings: Settings | None = None) -> str:
    """Return the base URL to print: `public_url` if it is set, else the local server's."""
    return (settings.public_url if settings else _read_public_url()) or local_url()


def local_url() -> str:
    """Return the URL of a running server, or else the one that `gateway serve` would have."""
    usual, running = environment.own_url(), _running_urls()
    return usual if usual in running or not running else running[0]


@contextmanager
def record_server(url: str) -> Iterator[None]:
    """Record a server's URL in the data folder while the block lasts."""
    record = _records_folder() / f"{secrets.token_hex(8)}.json"
    server = {"url": url, "database": _database_location(), "pid": os.getpid(), "at": time.time()}
    with suppress(OSError):  # a server on PostgreSQL needs no writable data folder
        environment.data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(exist_ok=True)
        _running_urls()  # removes the records of killed servers
        record.write_text(json.dumps(server))
    try:
        yield
    finally:
        with suppress(OSError):
            record.unlink()


def _running_urls() -> list[str]:
    """Return the URLs of the servers that run on this database, and remove stale records."""
    urls = []
    for record in _records_folder().glob("*.json"):
        with suppress(OSError, ValueError, KeyError):
            server = json.loads(record.read_bytes())
            if not _is_running(server["pid"], server["at"]):
                record.unlink()
            elif server["database"] == _database_location():
                urls.append(server["url"])
    return sorted(urls)


def _is_running(pid: int, recorded_at: float) -> bool:
    import psutil  # late: most servers start with no record to check

    try:
        process = psutil.Process(pid)
        # A process that began later has only reused the id. Start times are exact to a second.
        is_same = process.create_time() <= recorded_at + 1
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _records_folder() -> Path:
    return environment.data_folder() / "servers"


def _database_location() -> str:
    """Return the database's URL without the parts that can hold a password."""
    return environment.database_url().partition("?")[0].rpartition("@")[2]


def _read_public_url() -> str | None:
    """Read that key alone, so that a command works without the variables that the rest names."""
    file = environment.config_path()
    try:
        table = parse_toml(read_text(file), file) if file.exists() else {}
        return settings_from({"public_url": table.get("public_url")}, file).public_url
    except OperatorError as error:
        logger.warning("public_url is not used. %s", error)
        return None
