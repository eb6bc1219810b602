"""Client ID Metadata Documents: a client's id is the HTTPS URL of its metadata.

Anyone can make the gateway fetch such a URL, so every fetch is bounded, and reaches only public
addresses.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable

from gateway import background
from gateway.auth.oauth.client_metadata import Client, parse_metadata
from gateway.auth.oauth.errors import OAuthError, too_many
from gateway.config import Settings
from gateway.core.address_limiter import AddressLimiter
from gateway.http_client import HttpClient, HttpError
from gateway.http_client.addresses import IpAddress, is_public

logger = logging.getLogger("gateway.oauth")

MAX_BYTES = 16 * 1024
TIMEOUT_SECONDS = 5

_URL = re.compile(
    r"https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
    r"(?=/[^?])(/(?!\.\.?(/|\?|$))[\w.~%@:+=,-]*)+(\?[\w.~%&=+,:/-]*)?",
    re.ASCII,
)
_MAX_URL_LENGTH = 512
_MAX_CACHED = 500
_MAX_CONCURRENT_FETCHES = 8
_FETCHES_PER_MINUTE = 20  # for each caller's address
_DEFAULT_CACHE_SECONDS, _MAX_CACHE_SECONDS = 300, 3600


class ClientDocuments:
    """Fetches, checks and caches clients' metadata documents."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._cached: dict[str, tuple[Client, float]] = {}  # with the time at which it is stale
        self._fetching: dict[str, asyncio.Task[Client]] = {}
        self._fetches = AddressLimiter()

    async def client_at(self, url: str, address: str) -> Client:
        if len(url) > _MAX_URL_LENGTH or not _URL.fullmatch(url):
            raise _invalid("must be at an https URL with a path, and no user, fragment or '..'")
        client, stale_at = self._cached.get(url, (None, 0))
        if client is not None and time.monotonic() < stale_at:
            return client
        if url not in self._fetching:
            is_busy = len(self._fetching) >= _MAX_CONCURRENT_FETCHES
            if is_busy or self._fetches.take(address, _FETCHES_PER_MINUTE, 60):
                raise too_many("new clients")
            self._fetching[url] = background.share(self._load(url), "client document")
        return await background.join(self._fetching[url], None)

    async def _load(self, url: str) -> Client:
        try:
            body, cache_control = await self._fetch(url)
        except (HttpError, TimeoutError) as error:
            # The cause would tell a stranger about the gateway's network.
            cause = str(error) or "did not answer in time"
            logger.warning("The server of the client document %s %s", url.partition("?")[0], cause)
            raise _invalid("could not be fetched. The gateway's log says why") from None
        finally:
            del self._fetching[url]
        client = _client_in(body, url)
        now = time.monotonic()
        self._cached = {key: entry for key, entry in self._cached.items() if now < entry[1]}
        if len(self._cached) < _MAX_CACHED:  # a stranger's documents evict nobody's
            self._cached[url] = client, now + _cache_seconds(cache_control)
        return client

    async def _fetch(self, url: str) -> tuple[bytes, str]:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            HttpClient(url, may_connect=self._may_connect) as http,
        ):
            with await http.request("GET", {"Accept": "application/json"}) as response:
                if response.status != 200:
                    raise HttpError("invalid", f"answered HTTP {response.status}")
                return await response.read(MAX_BYTES), response.headers.get("Cache-Control", "")

    def _may_connect(self, address: IpAddress) -> bool:
        networks = self._settings().oauth.client_document_networks
        if is_public(address) or any(address in network for network in networks):
            return True
        logger.warning("%s is not public: see oauth.client_document_networks", address)
        return False


def _client_in(body: bytes, url: str) -> Client:
    metadata = parse_metadata(body)
    if metadata.client_id != url:
        raise _invalid("must have its own URL as its client_id")
    if not metadata.client_name:
        raise _invalid("must have a client_name")
    preferred = metadata.token_endpoint_auth_method or "none"
    if "none" not in (preferred, *(metadata.token_endpoint_auth_methods_supported or ())):
        raise _invalid("must allow the token endpoint authentication method 'none'")
    return Client(url, metadata.name, tuple(metadata.redirect_uris))


def _cache_seconds(cache_control: str) -> int:
    if re.search("no-store|no-cache", cache_control, re.IGNORECASE):
        return 0
    max_age = re.search("max-age=([0-9]{1,9})", cache_control, re.IGNORECASE)
    return min(int(max_age[1]), _MAX_CACHE_SECONDS) if max_age else _DEFAULT_CACHE_SECONDS


def _invalid(rule: str) -> OAuthError:
    return OAuthError("invalid_client", f"The client's metadata document {rule}.")
