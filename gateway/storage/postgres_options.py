"""Translating the options of a PostgreSQL URL, as libpq and other drivers define them, for asyncpg.

asyncpg sends any option that it does not know to the server, which refuses it.
"""

import logging
import re
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote

from gateway.errors import OperatorError

logger = logging.getLogger("gateway.storage")

# Without these a connection is as safe. postgres_tls makes up for the first two.
_IGNORED = re.compile(
    r"channel_binding|gssencmode|keepalives\w*|tcp_user_timeout|sslcompression"  # libpq
    r"|client_encoding|gssdelegation|load_balance_hosts|max_protocol_version|sslkeylogfile"
    r"|pgbouncer|connection_limit|pool_timeout|socket_timeout"  # Prisma
    r"|(prepared_)?statement_cache_size|supa|uselibpqcompat"
)
# These are refused, except with a value that asks for what asyncpg does anyway.
_UNSUPPORTED = {
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "no", "off"),
    "sslcertmode": ("allow",),
    **dict.fromkeys(("require_auth", "requirepeer", "scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_client_id", "oauth_client_secret", "oauth_issuer", "oauth_scope"), ()),
}
_HOST = re.compile(r"(\[[^]]+\]|[^:]*)(?::([0-9]{1,5}))?")
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


def for_asyncpg(query: str) -> dict[str, str]:
    """Return the options to use. The caller applies connect_timeout, hostaddr and sslcrldir."""
    options = {name: value for name, value in parse_qsl(query) if not _IGNORED.fullmatch(name)}
    for name, harmless in _UNSUPPORTED.items():
        if name in options and options.pop(name).lower() not in harmless:
            raise OperatorError(
                f"The database URL has {name}, which the driver cannot honour. Remove it. "
                "To authenticate the server, use sslmode=verify-full."
            )
    if options.pop("sslsni", "1") != "1":
        logger.warning("The database URL's sslsni has no effect: TLS always sends the host name.")
    if switch := options.pop("ssl", None):
        options.setdefault("sslmode", _SSL_MODES.get(switch.lower(), switch))
    if options.pop("requiressl", "0") != "0":
        options.setdefault("sslmode", "require")
    if options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    if application := options.pop("fallback_application_name", None):
        options.setdefault("application_name", application)
    # A pooler refuses a search path, so the usual one is not sent.
    if (schema := options.pop("schema", "public")) != "public":
        options.setdefault("search_path", '"' + schema.replace('"', '""') + '"')
    return options


def split_hosts(hosts: str) -> list[tuple[str, str | None]]:
    """Return each host's name and port, or raise ValueError."""
    found = []
    for host in map(_HOST.fullmatch, hosts.split(",")):
        # The resolver would wrap a port that is too high, and connect to another port.
        if host is None or int(host[2] or 0) > 65535:
            raise ValueError(hosts)
        found.append((unquote(host[1]).strip("[]"), host[2]))
    return found


def at_addresses(hosts: str, hostaddr: str) -> tuple[str, dict[str, str]]:
    """Return the hosts with hostaddr's addresses for their names, and each address's name."""
    addresses = hostaddr.split(",")
    named = split_hosts(hosts or "," * (len(addresses) - 1))
    targets, names = [], {}
    try:
        for (name, port), address in zip(named, addresses, strict=True):
            target = str(ip_address(address)) if address else name
            if name:
                names[target] = name
            targets.append(
                (f"[{target}]" if ":" in target else target) + (f":{port}" if port else "")
            )
    except ValueError:
        raise OperatorError(
            "The database URL's hostaddr must have one IP address for each host."
        ) from None
    return ",".join(targets), names
