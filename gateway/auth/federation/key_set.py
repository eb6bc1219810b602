"""A provider's public keys (RFC 7517), cached and refreshed in the background."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import jwt

from gateway import background
from gateway.auth import tokens
from gateway.auth.federation.documents import ProviderError
from gateway.core.address_limiter import AddressLimiter
from gateway.jsontext import JsonObject

logger = logging.getLogger("gateway.auth")

# The only algorithms that are accepted, by the type and the curve of the key.
_ALGORITHMS_BY_KEY = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
}
ALGORITHMS = tuple(name for names in _ALGORITHMS_BY_KEY.values() for name in names)
NO_USABLE_KEY = "its JWKS has no RSA (2048 bits or more), EC or Ed25519 key for signatures"

_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")
_MIN_RSA_BITS = 2048
_MAX_AGE_SECONDS = 24 * 3600  # how long keys outlast a provider that does not answer
_READS_ON_DEMAND = 3, 15  # so many reads in so many seconds, whatever callers send


@dataclass(frozen=True, slots=True)
class SigningKey:
    """One public key, for one algorithm."""

    id: str | None
    algorithm: str
    fingerprint: str
    jwk: jwt.PyJWK = field(compare=False)


class KeySet:
    """The keys of one provider. Only a token whose key is unknown ever waits for a read."""

    def __init__(
        self,
        label: str,
        read: Callable[[], Awaitable[JsonObject]],
        refresh_seconds: float,
        on_withdrawn: Callable[[], None],
    ) -> None:
        self._label = label
        self._read = read
        self._refresh_seconds = refresh_seconds
        self._on_withdrawn = on_withdrawn
        self._keys: list[SigningKey] = []
        self._read_at = -math.inf
        self._failure: str | None = None  # why the latest read failed
        self._reads = AddressLimiter()
        self._reading: asyncio.Task[None] | None = None
        self._refreshing: asyncio.Task[None] | None = None

    async def find(self, is_wanted: Callable[[SigningKey], bool]) -> list[SigningKey]:
        """Return the wanted keys. Raise ProviderError if the provider has no known key at all."""
        if found := list(filter(is_wanted, self._keys)):
            return found
        await self.read_again()
        if not self._keys:
            raise ProviderError(self._failure or "its keys have not been read yet")
        return list(filter(is_wanted, self._keys))

    async def read_again(self) -> None:
        """Read the keys for a token that may have a new one, unless that was done too often."""
        if self._refreshing is None:
            self._refreshing = background.spawn(self._keep_refreshing(), "key refresh")
        is_reading = self._reading is not None and not self._reading.done()
        if is_reading or not self._reads.take("", *_READS_ON_DEMAND):
            await self._shared_read()

    async def close(self) -> None:
        await background.stop(self._refreshing, self._reading)

    async def _keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(self._refresh_seconds)
            await self._shared_read()

    async def _shared_read(self) -> None:
        if self._reading is None or self._reading.done():
            self._reading = background.spawn(self._update(), "key read")
        await asyncio.wait([self._reading])

    async def _update(self) -> None:
        try:
            keys = parse_keys(await self._read())
        except ProviderError as error:
            if self._failure != str(error):
                logger.warning("The keys of %s could not be read: %s.", self._label, error)
            self._failure = str(error)
            keys = self._keys if time.monotonic() - self._read_at < _MAX_AGE_SECONDS else []
        else:
            self._failure = None if keys else NO_USABLE_KEY
            self._read_at = time.monotonic()
        earlier, self._keys = self._keys, keys
        if not set(earlier) <= set(keys):
            self._on_withdrawn()


def parse_keys(document: JsonObject) -> list[SigningKey]:
    """Return the usable keys of a JWKS. As the RFC asks, the others are ignored."""
    members = document.get("keys")
    if not isinstance(members, list):
        raise ProviderError('its JWKS has no "keys" array')
    return [key for member in members if isinstance(member, dict) for key in _usable(member)]


def _usable(member: JsonObject) -> list[SigningKey]:
    public = {name: member[name] for name in _PUBLIC_MEMBERS if name in member}
    key_id = member.get("kid")
    try:
        if member.get("use", "sig") != "sig" or "verify" not in member.get("key_ops", ["verify"]):
            return []
        keys = [
            SigningKey(key_id, algorithm, tokens.digest(repr(public)), jwt.PyJWK(public, algorithm))
            for algorithm in _ALGORITHMS_BY_KEY[member["kty"], member.get("crv")]
            if member.get("alg", algorithm) == algorithm and isinstance(key_id, str | None)
        ]
    except (jwt.PyJWTError, KeyError, TypeError, ValueError):
        return []
    return [key for key in keys if public["kty"] != "RSA" or key.jwk.key.key_size >= _MIN_RSA_BITS]
