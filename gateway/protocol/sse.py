"""Server-sent events: the framing of streamed responses."""

import codecs
from typing import NamedTuple

from gateway import jsontext
from gateway.protocol.splitting import LineSplitter, TooLong

KEEP_ALIVE = b": keep-alive\n\n"


def frame(message: object) -> bytes:
    return b"event: message\ndata: " + jsontext.encode(message) + b"\n\n"


def endpoint_frame(url: str) -> bytes:
    """Return the event that tells an HTTP+SSE client where to post its messages."""
    return f"event: endpoint\ndata: {url}\n\n".encode()


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    data: bytes


class EventParser:
    """Parses a stream fed in pieces of any size. An event over `max_bytes` raises TooLong."""

    def __init__(self, max_bytes: int) -> None:
        self.last_id: str | None = None
        self.retry_seconds: float | None = None
        self._max_bytes = max_bytes
        self._lines = LineSplitter(max_bytes)
        self._after_cr = False
        self._is_first_line = True
        self._name = self._id = ""
        self._data: list[bytes] = []
        self._size = 0

    @property
    def buffered_bytes(self) -> int:
        """The size of the event that is not complete yet."""
        return self._size + self._lines.buffered_bytes

    def feed(self, chunk: bytes) -> list[Event]:
        if chunk:
            # A line ends in CR, LF or both, and the pair may be split between two chunks.
            whole = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for text, too_long in self._lines.feed(chunk):
            if too_long:
                raise TooLong
            line = text.removeprefix(codecs.BOM_UTF8) if self._is_first_line else text
            self._is_first_line = False
            if line:
                self._read_field(line)
                continue
            self.last_id = self._id or None  # only a whole event counts as received
            if self._data:
                events.append(Event(self._name or "message", b"\n".join(self._data)))
            self._name, self._data, self._size = "", [], 0
        return events

    def resumed(self) -> "EventParser":
        """Return a parser for the stream that resumes this one."""
        parser = EventParser(self._max_bytes)
        parser.last_id, parser.retry_seconds = self.last_id, self.retry_seconds
        parser._id = self.last_id or ""
        return parser

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
            self._size += len(line)
            if self._size > self._max_bytes:
                raise TooLong
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and value.isascii() and value.decode().isprintable():
            self._id = value.decode()
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
