"""Telling whether an HTTP error means that the server has lost the session.

The specification says 404, but servers use any status. An error is about the session, and not about
the request, if a ping in that session gets the same one.
"""

from typing import TYPE_CHECKING, NamedTuple

from gateway.backends.mcp.transports.decoding import decode_messages
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import METHOD_NOT_FOUND

if TYPE_CHECKING:
    from gateway.http_client.response import Response

_HEAD_BYTES = 500


class HttpFailure(NamedTuple):
    """A response that may be about the session."""

    status: int
    message: JsonObject  # the JSON-RPC message in its body, or {}
    names_session: bool

    @classmethod
    def of(cls, response: "Response", body: bytes) -> "HttpFailure | None":
        """Return None for a success, and for a server that only asks for a pause."""
        status, head = response.status, body[:_HEAD_BYTES]
        if status < 300 and not (b'"error"' in head and b"session" in head.lower()):
            return None
        if status == 429 or (status >= 500 and "Retry-After" in response.headers):
            return None
        failure = cls(status, next(iter(decode_messages(body)), {}), b"session" in head.lower())
        return failure if status >= 300 or failure.error else None

    @property
    def error(self) -> JsonObject:
        return as_object(self.message.get("error"))

    @property
    def reports_expiry(self) -> bool:
        """Whether it has one of the two usual forms, which no outage has."""
        return self.status == 404 or (self.status == 400 and self.names_session)

    def is_like(self, ping: "HttpFailure") -> bool:
        code = self.error.get("code")
        is_same = (self.status, code) == (ping.status, ping.error.get("code"))
        return is_same and code != METHOD_NOT_FOUND

    def proves_not_run(self, ping: "HttpFailure") -> bool:
        """A 5xx or a 408 proves nothing, since a proxy sends one when a server dies in a call."""
        is_refusal = 400 <= self.status < 500 and self.status != 408
        return is_refusal and self.error.get("message") == ping.error.get("message")
