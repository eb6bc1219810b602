"""The TLS options of a PostgreSQL URL that asyncpg does not handle as libpq does."""

import os
import ssl
from collections.abc import Mapping
from typing import Any

from gateway.errors import OperatorError

# Each makes libpq authenticate the server, in a way that asyncpg does not have.
_SERVER_AUTHENTICATION = {"channel_binding": "PGCHANNELBINDING", "gssencmode": "PGGSSENCMODE"}
_DEFAULT_FILES = {
    "sslrootcert": "root.crt",
    "sslcrl": "root.crl",
    "sslcert": "postgresql.crt",
    "sslkey": "postgresql.key",
}


def unsupported_requirement(options: Mapping[str, str]) -> str | None:
    """Return the option that requires such authentication, if there is one."""
    for name, variable in _SERVER_AUTHENTICATION.items():
        if options.get(name, os.environ.get(variable)) == "require":
            return f"{name}=require"
    return None


def ssl_mode(options: Mapping[str, str]) -> str:
    if options.get("sslrootcert") == "system":
        return "verify-full"
    return options.get("sslmode") or os.environ.get("PGSSLMODE") or "prefer"


def with_verification(options: dict[str, str]) -> dict[str, str]:
    """Return options that verify the certificate, by the operator's own CA if there is one."""
    has_own_ca = (
        "sslrootcert" in options
        or os.environ.get("PGSSLROOTCERT")
        or ssl_mode(options) == "verify-ca"
        or _default_file("root.crt")
    )
    return options | {"sslmode": "verify-full"} | ({} if has_own_ca else {"sslrootcert": "system"})


def own_context(
    options: Mapping[str, str], server_names: Mapping[str, str]
) -> ssl.SSLContext | None:
    """Return a context for what asyncpg's own cannot do, or None if that one will serve.

    It lacks sslrootcert=system, sslcrldir, and a host name for each address of hostaddr. Given a
    context, asyncpg requires TLS and ignores every TLS option, so they are applied here.
    """
    mode = ssl_mode(options)
    if mode not in ("require", "verify-ca", "verify-full"):
        if "sslcrldir" in options:
            raise OperatorError("The database URL's sslcrldir needs sslmode=verify-full.")
        return None
    if not (options.get("sslrootcert") == "system" or "sslcrldir" in options or server_names):
        return None

    def option(name: str) -> str | None:
        given = options.get(name) or os.environ.get(f"PG{name.replace('_', '').upper()}")
        return given or (_default_file(_DEFAULT_FILES[name]) if name in _DEFAULT_FILES else None)

    try:
        context = _verifying_context(option(name := "sslrootcert"), mode)
        context.set_alpn_protocols(["postgresql"])  # sslnegotiation=direct needs it
        if certificate := option(name := "sslcert"):
            context.load_cert_chain(certificate, option("sslkey"), options.get("sslpassword", ""))
        if revoked := option(name := "sslcrl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if revoked := options.get(name := "sslcrldir"):
            context.load_verify_locations(capath=revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if version := option(name := "ssl_min_protocol_version"):
            context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
        if version := option(name := "ssl_max_protocol_version"):
            context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    except (OSError, KeyError) as error:
        raise OperatorError(f"The database URL's {name} cannot be used: {error}.") from None
    if server_names:
        _use_server_names(context, server_names)
    return context


def _verifying_context(authority: str | None, mode: str) -> ssl.SSLContext:
    if authority == "system":
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full"
    if authority is not None:
        context.load_verify_locations(authority)
    elif mode == "require":
        context.verify_mode = ssl.CERT_NONE
    else:
        raise OperatorError(f"The database URL's sslmode={mode} needs sslrootcert=FILE or system.")
    return context


def _use_server_names(context: ssl.SSLContext, names: Mapping[str, str]) -> None:
    """Send and verify the host's name, where asyncpg gives the address that it connects to."""
    wrap_bio = context.wrap_bio

    def wrap_with_name(*args: Any, server_hostname: str, **kwargs: Any) -> ssl.SSLObject:
        kwargs["server_hostname"] = names.get(server_hostname, server_hostname)
        return wrap_bio(*args, **kwargs)

    context.wrap_bio = wrap_with_name  # type: ignore[method-assign,assignment]


def _default_file(name: str) -> str | None:
    path = os.path.expanduser(f"~/.postgresql/{name}")  # noqa: PTH111 - pathlib raises with no home
    return path if os.access(path, os.R_OK) else None
