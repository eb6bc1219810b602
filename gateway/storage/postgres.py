"""Connecting to PostgreSQL from a hosting provider's URL, directly or through a pooler."""

import logging
import re
import ssl
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine

from gateway.errors import OperatorError
from gateway.storage import postgres_options, postgres_tls
from gateway.storage.pool import create_pooled_engine

logger = logging.getLogger("gateway.storage")

SCHEMES = ("postgres", "postgresql", "postgresql+asyncpg")


class Postgres:
    """A PostgreSQL server, and how to connect to it."""

    def __init__(self, url: str) -> None:
        try:
            self._parse_url(url)
        except ValueError:
            raise OperatorError(
                "The database URL cannot be read. It looks like postgresql://user:password@host/db,"
                " with special characters in the password percent-escaped."
            ) from None
        self.behind_pooler = True  # the safe guess, until `probe` knows

    def _parse_url(self, url: str) -> None:
        parts = urlsplit(url)
        # An "@" further on means that an unescaped password was split: show none of it.
        if "@" in parts.path + parts.fragment or re.match(r"[^=]*@", parts.query):
            raise ValueError(url)
        login, _, hosts = parts.netloc.rpartition("@")
        postgres_options.split_hosts(hosts)
        options = postgres_options.for_asyncpg(parts.query)
        self._requirement = postgres_tls.unsupported_requirement(dict(parse_qsl(parts.query)))
        self._timeout = float(options.pop("connect_timeout", 0)) or 5
        user, colon, password = login.partition(":")
        escaped = quote(unquote(user), safe="") + colon + quote(unquote(password), safe="")
        location = hosts + parts.path
        self.label = f"postgresql://{user + '@' if user else ''}{location}"
        self._server_names: dict[str, str] = {}
        if addresses := options.pop("hostaddr", None):
            names = hosts or options.get("host", "")
            options["host"], self._server_names = postgres_options.at_addresses(names, addresses)
            location = parts.path
        self._url = f"postgresql://{escaped + '@' if login else ''}{location}"
        self._use(options)

    def _use(self, options: dict[str, str]) -> None:
        self._options = options
        self._tls = postgres_tls.own_context(options, self._server_names)
        known = {name: value for name, value in options.items() if name != "sslcrldir"}
        self._dsn = f"{self._url}?{urlencode(known)}"

    async def connect(self) -> "asyncpg.Connection[Any]":
        # A pooler in transaction mode loses named statements between transactions.
        cache_size = 0 if self.behind_pooler else 100
        return await asyncpg.connect(
            self._dsn, ssl=self._tls, timeout=self._timeout, statement_cache_size=cache_size
        )

    async def probe(self) -> None:
        """Connect once, and detect a pooler: it reports a process id of its own."""
        connection = await self._connect_first()
        try:
            backend = await connection.fetchval("SELECT pg_backend_pid()", timeout=self._timeout)
            self.behind_pooler = backend != connection.get_server_pid()
            await connection.close(timeout=self._timeout)
        finally:
            connection.terminate()

    async def _connect_first(self) -> "asyncpg.Connection[Any]":
        """Where the URL requires what asyncpg lacks, settle whether to verify the certificate."""
        given, mode = self._options, postgres_tls.ssl_mode(self._options)
        if self._requirement is None or mode == "verify-full":
            return await self.connect()
        obstacle = "sslmode=disable turns TLS off"
        if mode != "disable":
            self._use(postgres_tls.with_verification(given))
            try:
                return await self.connect()
            except ssl.SSLCertVerificationError as error:
                obstacle = error.verify_message.rstrip(".")
            except ConnectionError as error:
                if "rejected SSL upgrade" not in str(error):
                    raise
                obstacle = "the server has no TLS"
            self._use(given)
        connection = await self.connect()
        logger.warning(
            "The database server's identity is not verified. The driver does not support %s, and "
            "the certificate could not be verified instead (%s). Put "
            "sslmode=verify-full&sslrootcert=FILE in the URL, where FILE is the server's CA.",
            self._requirement,
            obstacle,
        )
        return connection

    def create_engine(
        self, connections: int, connect: Callable[[], Awaitable[object]]
    ) -> AsyncEngine:
        unnamed = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": lambda: ""}
        options = unnamed if self.behind_pooler else {}

        return create_pooled_engine(connect, connections, options)


class DirectConnection:
    """One driver connection for a statement that runs all the time, used by one task at a time.

    It skips SQLAlchemy and the transaction round trips, and never waits behind the pool.
    """

    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._connection: asyncpg.Connection[Any] | None = None

    async def value(self, statement: str, *arguments: object, timeout: float) -> Any:
        """Run an idempotent statement. It is retried once if the connection was lost."""
        if self._connection is not None:
            try:
                return await self._run(self._connection, statement, arguments, timeout)
            except (ConnectionError, asyncpg.InterfaceError, asyncpg.PostgresError):
                pass
        self._connection = await self._postgres.connect()
        return await self._run(self._connection, statement, arguments, timeout)

    async def _run(
        self,
        connection: "asyncpg.Connection[Any]",
        statement: str,
        arguments: tuple[object, ...],
        timeout: float,
    ) -> Any:
        try:
            return await connection.fetchval(statement, *arguments, timeout=timeout)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None
