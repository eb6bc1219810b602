"""The HTTP client that the gateway and its categories use."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from gateway.http_client.addresses import AddressCheck
from gateway.http_client.errors import disconnected

if TYPE_CHECKING:
    from yarl import URL

    from gateway.http_client.response import Response
    from gateway.http_client.session import Session

_session_class: "type[Session] | None" = None


class HttpClient:
    """Sends requests to one server, with the proxy and the CAs that the environment names.

    It follows no redirect, keeps no cookie and never sends a request twice. `headers`, and any
    user and password in `url`, go with every request. `may_connect` is asked about each address
    just before it is connected to. With it no proxy is used, since that would choose the address.
    """

    def __init__(
        self, url: str, headers: Mapping[str, str] = {}, *, may_connect: AddressCheck | None = None
    ) -> None:
        self._may_connect = may_connect
        self._url = url
        self._headers = headers
        self._session: Session | None = None
        self._is_closed = False

    async def request(
        self,
        method: str,
        headers: Mapping[str, str] = {},
        body: bytes = b"",
        url: "URL | str | None" = None,
    ) -> "Response":
        """Return once the response's headers have arrived, or raise HttpError.

        `url` replaces the client's own for this request, and must have the same origin. Only
        connecting has a timeout, so the caller sets its own with `asyncio.timeout`.
        """
        if self._session is None:
            session_class = _session_class or await asyncio.to_thread(_import_session)
            if self._is_closed:
                raise disconnected()
            self._session = self._session or session_class(
                self._url, self._headers, self._may_connect
            )
        return await self._session.request(method, headers, body, url)

    async def close(self) -> None:
        """Close every connection. Requests that are in flight fail."""
        self._is_closed = True
        if self._session is not None:
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _import_session() -> "type[Session]":
    """Load aiohttp and the CAs, which is too slow for every start-up or for the event loop."""
    global _session_class
    from gateway.http_client.session import Session, tls_context

    tls_context()
    _session_class = Session
    return Session
