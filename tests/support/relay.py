"""A TCP relay on loopback, for injecting faults between a gateway and its test database."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """A relay whose `url` is the given database URL, through the relay."""

    def __init__(self, url):
        target = urlsplit(url)
        self._target = target.hostname, target.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        login, at, _ = target.netloc.rpartition("@")
        place = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = target._replace(netloc=login + at + place).geturl()
        self._sockets = []
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cut()
        self._flowing.set()
        _hang_up(self._listener)

    def cut(self):
        """Drop every connection, and each new one, as a server that has died does."""
        self._is_cut = True
        while self._sockets:
            _hang_up(self._sockets.pop())

    def freeze(self):
        """Keep connections open and pass nothing, as a network that loses packets does."""
        self._flowing.clear()

    def strand(self):
        """Freeze open connections and drop new ones, as a pooler without its server does."""
        self.freeze()
        self._is_cut = True

    def restore(self):
        self._is_cut = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._is_cut:
                    _hang_up(near)
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(65536):
                self._flowing.wait()
                sink.sendall(chunk)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
