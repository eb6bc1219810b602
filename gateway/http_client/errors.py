"""How an outgoing request can fail."""

from typing import Literal

ErrorKind = Literal[
    "invalid",  # the URL or a header cannot be sent
    "unreachable",  # no connection was made, so nothing was sent
    "tls",  # likewise, because the certificate or the handshake failed
    "disconnected",  # no complete response arrived, and the server may have acted
    "encoding",  # the body is compressed with something other than gzip
    "too_large",  # the body is longer than the caller allows
]


class HttpError(ConnectionError):
    """A failed request. Its message follows the server's name, and holds no URL or header."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def invalid_request() -> HttpError:
    return HttpError("invalid", "could not be asked: its URL or a header is not valid")


def disconnected() -> HttpError:
    return HttpError("disconnected", "broke the connection before it answered")
