"""Splitting a stream of bytes into lines, in linear time and bounded memory."""

from typing import NamedTuple


class TooLong(Exception):
    """A line, or an event, is longer than allowed."""


class Line(NamedTuple):
    """One line, without its line break."""

    text: bytes
    too_long: bool = False  # then `text` is only its start


class LineSplitter:
    """Splits bytes into lines. A line over the limit is reported at once, and its rest dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._unfinished = bytearray()
        self._is_dropping = False

    @property
    def buffered_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, chunk: bytes) -> list[Line]:
        *texts, rest = chunk.split(b"\n")
        if self._is_dropping:
            if not texts:
                return []
            del texts[0]
            self._is_dropping = False
        elif texts and self._unfinished:
            self._unfinished += texts[0]
            texts[0] = self.take_unfinished()
        self._unfinished += rest
        if len(self._unfinished) > self._max_bytes:
            texts.append(self.take_unfinished())
            self._is_dropping = True
        return [Line(text[: self._max_bytes], len(text) > self._max_bytes) for text in texts]

    def take_unfinished(self) -> bytes:
        """Remove and return the bytes received since the last line break."""
        text, self._unfinished = bytes(self._unfinished), bytearray()
        return text
