"""The cookies of one upstream session, by which a load balancer keeps it on one server."""

from typing import TYPE_CHECKING

from yarl import URL

if TYPE_CHECKING:
    from gateway.http_client.cookies import CookieJar
    from gateway.http_client.response import Response


class SessionCookies:
    """Keeps the cookies that one session's responses set, unless it is frozen."""

    def __init__(self, *, is_frozen: bool = False) -> None:
        self.is_frozen = is_frozen
        self._jar: CookieJar | None = None

    def update(self, response: "Response", url: URL) -> None:
        if not self.is_frozen and "Set-Cookie" in response.headers:
            from gateway.http_client.cookies import CookieJar  # it imports aiohttp

            self._jar = self._jar or CookieJar()
            self._jar.update(response, url)

    def pairs_for(self, url: URL) -> list[str]:
        return self._jar.pairs_for(url) if self._jar else []

    def clear(self) -> None:
        self._jar = None
