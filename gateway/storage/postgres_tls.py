"""The TLS options of a PostgreSQL URL that asyncpg does not handle as libpq does."""

import os
import ssl
from collections.abc import Mapping

from gateway.errors import OperatorError

# Each makes libpq authenticate the server, in a way that asyncpg does not have.
_SERVER_AUTHENTICATION = {"channel_binding": "PGCHANNELBINDING", "gssencmode": "PGGSSENCMODE"}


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
        or os.access(os.path.expanduser("~/.postgresql/root.crt"), os.R_OK)  # noqa: PTH111 - pathlib raises with no home
    )
    return options | {"sslmode": "verify-full"} | ({} if has_own_ca else {"sslrootcert": "system"})


def system_context(options: Mapping[str, str]) -> ssl.SSLContext:
    """Trust the system's CAs and check the host name, as libpq does for sslrootcert=system.

    asyncpg would look for a file named "system". Given a context, it ignores every TLS option, so
    they are applied here.
    """
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])  # sslnegotiation=direct needs it

    def option(name: str) -> str | None:
        return options.get(name) or os.environ.get(f"PG{name.replace('_', '').upper()}")

    try:
        if certificate := option(name := "sslcert"):
            context.load_cert_chain(certificate, option("sslkey"), options.get("sslpassword", ""))
        if revoked := option(name := "sslcrl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if version := option(name := "ssl_min_protocol_version"):
            context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
        if version := option(name := "ssl_max_protocol_version"):
            context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    except (OSError, KeyError) as error:
        raise OperatorError(f"The database URL's {name} cannot be used: {error}.") from None
    return context
