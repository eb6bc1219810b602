"""A client's HTTP/1.1 connection, which takes the place of uvicorn's own. llhttp parses it.

uvicorn's costs a fifth of a call's CPU. It also keeps headers of any size, waits for them for
ever, drops a refused body for as long as it keeps coming, and holds an answer that nobody reads.
"""

import asyncio
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.config import Config
from uvicorn.protocols.utils import get_local_addr, get_remote_addr, is_ssl
from uvicorn.server import ServerState

from gateway.protocol.http_head import MAX_HEAD_BYTES
from gateway.web import open_files
from gateway.web.cycle import Cycle, plain_answer

_MAX_UNREAD_BYTES = 64 * 1024  # of a body, before the sender is made to wait
_MAX_PIPELINED = 100
_HEADER_SECONDS = 10
_LOOKS = 4  # in that time


class Connection(asyncio.Protocol):
    """A slow timer looks in on each connection, so that a request pays for no timer of its own."""

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.app = config.loaded_app
        self.server = server_state
        self.loop = _loop or asyncio.get_running_loop()
        self.is_retiring = server_state.lame_duck  # its next answer is its last
        self.drained: asyncio.Event | None = None  # while the client is behind with reading
        self._config = config
        self._app_state = app_state
        self._parser: httptools.HttpRequestParser | None = self._new_parser()
        self._target = b""
        self._fields: list[tuple[bytes, bytes]] = []
        self._loose_bytes = 0  # since the last piece of a body, so trailers count too
        self._arriving: Cycle | None = None  # the request whose body is on its way
        self._cycles: deque[Cycle] = deque()  # the first is being served
        self._is_reading = True
        self._has_asked = False
        self._idle_seconds = self._stray_seconds = self._unread_seconds = 0.0
        self._unsent = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.server.connections.add(cast(Any, self))
        self._scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "server": get_local_addr(self.transport),
            "client": get_remote_addr(self.transport),
            "scheme": "https" if is_ssl(self.transport) else "http",
            "root_path": self._config.root_path,
        }
        self._head_seconds = min(_HEADER_SECONDS, self._config.timeout_keep_alive)
        self._look = self.loop.call_later(self._head_seconds / _LOOKS, self._look_in)
        if not open_files.has_room_for(len(self.server.connections)):
            self.server.connections.discard(cast(Any, self))
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(cast(Any, self))
        self._look.cancel()
        self._parser = self._arriving = None
        while self._cycles:
            self._cycles.pop().disconnect()
        self.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._loose_bytes += len(data)
        while data and self._parser is not None:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._reject("This is not a valid HTTP request.")
                break
        if self._loose_bytes > MAX_HEAD_BYTES:
            self._reject("The request's headers are larger than 64 KiB.")

    def pause_writing(self) -> None:
        self.drained = asyncio.Event()

    def resume_writing(self) -> None:
        self._unread_seconds = 0
        if self.drained is not None:
            self.drained.set()
            self.drained = None

    # What the parser calls

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        if self.transport.is_closing():
            raise ConnectionError  # which ends the parsing: no request is run for nobody
        if parser.should_upgrade():
            return
        path, _, query = self._target.partition(b"?")
        if not path.startswith(b"/"):
            path = httptools.parse_url(path).path or b"/"
        text = path.decode("ascii")
        scope: dict[str, Any] = {
            **self._scope,
            "http_version": parser.get_http_version(),
            "method": parser.get_method().decode(),
            "path": self._config.root_path + (unquote(text) if "%" in text else text),
            "raw_path": path,
            "query_string": query,
            "headers": self._fields,
            "state": self._app_state.copy(),
        }
        # A list of their own for any trailers, which must not pass for headers.
        self._target, self._fields, self._loose_bytes = b"", [], 0
        self._idle_seconds = self._stray_seconds = 0
        self._has_asked = True
        cycle = self._arriving = Cycle(self, scope, parser.should_keep_alive())
        self._cycles.append(cycle)
        if len(self._cycles) == 1:
            cycle.start()
        elif len(self._cycles) > _MAX_PIPELINED:
            self.transport.abort()
        else:
            self.adjust_reading()

    def on_body(self, piece: bytes) -> None:
        self._loose_bytes = 0
        cycle = self._arriving
        if cycle is not None and not cycle.is_over:
            cycle.add_to_body(piece)
            if len(cycle.body) > _MAX_UNREAD_BYTES:
                self.adjust_reading()

    def on_message_complete(self) -> None:
        cycle, self._arriving = self._arriving, None
        if cycle is not None:
            self._loose_bytes = 0
            self._fields.clear()
            cycle.end_body()
            if cycle.is_over and not cycle.keep_alive:
                self.transport.close()

    # What a request's cycle calls

    def adjust_reading(self) -> None:
        """Read on, unless requests or the bytes of a body are waiting to be taken."""
        cycles = self._cycles
        has_room = not cycles or (len(cycles) == 1 and len(cycles[0].body) <= _MAX_UNREAD_BYTES)
        if has_room != self._is_reading and not self.transport.is_closing():
            self._is_reading = has_room
            (self.transport.resume_reading if has_room else self.transport.pause_reading)()

    def answered(self) -> None:
        self.server.total_requests += 1
        cycle = self._cycles.popleft()
        if cycle.keep_alive:
            if self._cycles:
                self._cycles[0].start()
        elif cycle is not self._arriving:
            self.transport.close()
        elif self.transport.can_write_eof():
            # To close on a body that is still coming would reset the connection, answer and all.
            self.transport.write_eof()
        if not self._is_reading:
            self.adjust_reading()

    # What uvicorn calls

    def retire(self, within: float) -> None:
        self.is_retiring = True

    def shutdown(self) -> None:
        if self._cycles:
            self._cycles[0].keep_alive = False
        else:
            self.transport.close()

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(cast(Any, self))
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # it is ignored
        return parser

    def _without_upgrade(self, rest: bytes) -> bytes:
        """What to parse afresh. Java's client offers h2c, and the parser would lose its body."""
        assert self._parser is not None
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            self._reject("This is not a proxy.")
            return b""
        lines = [b"%b: %b\r\n" % field for field in self._fields if field[0] != b"upgrade"]
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._target, version, b"".join(lines))
        self._parser, self._target, self._fields = self._new_parser(), b"", []
        return head + rest

    def _reject(self, problem: str) -> None:
        sound = [cycle for cycle in self._cycles if cycle is not self._arriving]
        if sound and self._loose_bytes <= MAX_HEAD_BYTES:
            sound[-1].keep_alive = False  # they are answered, and nothing after them
            return
        is_due = not sound and not (self._arriving and self._arriving.has_begun)
        if is_due and not self.transport.is_closing():
            self.transport.write(plain_answer(400, problem))
        self.transport.close()

    def _look_in(self) -> None:
        step, patience = self._head_seconds / _LOOKS, self._config.timeout_keep_alive
        self._look = self.loop.call_later(step, self._look_in)
        unsent = self.transport.get_write_buffer_size()
        is_stuck = unsent and unsent == self._unsent
        self._unsent, self._unread_seconds = unsent, self._unread_seconds + step if is_stuck else 0
        if not self._cycles:
            self._idle_seconds += step
            # No request has come yet, or bytes that make none, or the body of one that is answered.
            is_stray = not self._has_asked or self._loose_bytes or self._arriving is not None
            self._stray_seconds = self._stray_seconds + step if is_stray else 0
        if self._unread_seconds > patience:
            self.transport.abort()
        elif self._stray_seconds > self._head_seconds or (
            self._idle_seconds > patience and not self._stray_seconds
        ):
            self.transport.close()
