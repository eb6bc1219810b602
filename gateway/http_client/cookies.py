"""Cookies for one user of a client. The client itself keeps none, since callers share it."""

import aiohttp
from yarl import URL

from gateway.http_client.response import Response


class CookieJar:
    """The cookies that a server has set, kept according to their paths and lifetimes."""

    def __init__(self) -> None:
        # `unsafe` admits a server that is named by its IP address.
        self._jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)

    def update(self, response: Response, url: URL) -> None:
        self._jar.update_cookies_from_headers(response.headers.getall("Set-Cookie", ()), url)

    def pairs_for(self, url: URL) -> list[str]:
        """Return `name=value` for each cookie that goes with a request to `url`."""
        # Each goes back as it was set. aiohttp would either add quotes or remove them.
        as_set = {(one.key, one.value): one.coded_value for one in self._jar}
        matching = self._jar.filter_cookies(url).values()
        return [f"{one.key}={as_set.get((one.key, one.value), one.value)}" for one in matching]
