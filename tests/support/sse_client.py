"""A bare client of the HTTP+SSE transport."""

import json
from contextlib import contextmanager
from urllib.parse import urljoin


class SseStream:
    """An open stream. `url` is its message URL, or None if it was refused."""

    def __init__(self, gateway, response, headers):
        self.status = response.status_code
        self._gateway, self._headers = gateway, headers
        lines = _lines_of(response)
        self._data = (line.removeprefix("data: ") for line in lines if line.startswith("data: "))
        endpoint = next(self._data, None)
        self.url = endpoint and urljoin(str(response.url), endpoint)

    def post(self, message, via=None, headers=None):
        """Post to the stream's own gateway, or to the replica `via`."""
        via = via or self._gateway
        url = self.url.replace(self._gateway.url, via.url)
        return via.http.post(
            url, json=message, headers=self._headers if headers is None else headers
        )

    def receive(self):
        """Return the next message, or None at the stream's end."""
        return json.loads(next(self._data, "null"))

    def ask(self, message, via=None):
        response = self.post(message, via)
        assert response.status_code == 202, response.text
        return self.receive()


def _lines_of(response):
    """httpx's own reader refuses a line of over 1 MiB."""
    unfinished = ""
    for text in response.iter_text():
        *lines, unfinished = (unfinished + text).split("\n")
        yield from lines


@contextmanager
def sse_stream(gateway, path, key=None):
    headers = {"X-Agent-Key": key} if key else {}
    with gateway.http.stream("GET", path, headers=headers) as response:
        yield SseStream(gateway, response, headers)
