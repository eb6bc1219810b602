"""Turning an access token into a principal, with no query once the token has been seen."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gateway import background
from gateway.auth import tokens
from gateway.auth.batch_loader import BatchLoader
from gateway.auth.identity_cache import IdentityCache
from gateway.auth.oauth.store import StoredToken, find_tokens
from gateway.core.address_limiter import AddressLimiter
from gateway.core.principal import Principal
from gateway.protocol.errors import Reason, Refusal, database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.lease import TIMEOUT_SECONDS, Lease

if TYPE_CHECKING:
    from gateway.auth.oauth.sign_ins import SignIns

_MAX_CACHED = 50_000
_MISSES_PER_SECOND = 20


@dataclass(slots=True)
class _Entry:
    token: StoredToken
    version: int  # the access version that it was read under
    owner: Principal | None = None  # what `principal` was made from
    principal: Principal | None = None


class _Loader(BatchLoader[_Entry]):
    def __init__(
        self, database: Database, lease: Lease, on_loaded: Callable[[dict[str, _Entry]], None]
    ) -> None:
        super().__init__(lease, on_loaded)
        self._database = database

    async def _read(self, lookup_keys: list[str], version: int) -> dict[str, _Entry]:
        found = await find_tokens(self._database, lookup_keys)
        return {digest: _Entry(token, version) for digest, token in found.items()}


class AccessTokens:
    """A worker's cache of access tokens, trusted only while the lease is valid."""

    def __init__(
        self,
        database: Database,
        identities: IdentityCache,
        sign_ins: "Callable[[], SignIns | None]",
    ) -> None:
        self._identities = identities
        self._lease = identities.lease
        self._sign_ins = sign_ins
        # Only what exists is cached, so no caller can grow this by guessing.
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._loader = _Loader(database, self._lease, self._add_to_cache)
        self._misses = AddressLimiter()

    async def principal(self, token: str, address: str | None) -> Principal:
        if (digest := tokens.digest_of(token, tokens.ACCESS_TOKEN_PREFIX)) is None:
            raise _not_valid()
        return await self.by_digest(digest, address)

    async def by_digest(self, digest: str, address: str | None = None) -> Principal:
        if not self._lease.is_valid():
            await self._lease.refresh()
        entry = self._entries.get(digest)
        if entry is None or entry.version != self._lease.version:
            entry = await self._load(digest, address)
        stored = entry.token
        if stored.sign_in_id is None:
            owner = await self._identities.by_name(stored.agent)
        else:
            # Kept for each token, so that the next one has the claims of the latest check.
            owner = entry.owner or await self._load_person(entry, stored.sign_in_id)
        if owner is None:
            return Principal(stored.agent, stored.authorization_id, rejection="Sign in again.")
        if entry.principal is None or entry.owner is not owner:
            entry.owner, entry.principal = owner, _narrowed(owner, entry)
        if entry.principal.has_expired and not entry.principal.rejection:
            return replace(entry.principal, rejection="The access token has expired.")
        return entry.principal

    async def _load_person(self, entry: _Entry, sign_in_id: str) -> Principal | None:
        if (sign_ins := self._sign_ins()) is None:
            return None
        loading = sign_ins.principal(entry.token.agent, sign_in_id, entry.version)
        try:
            return await background.run_shielded(loading, "sign-in load", TIMEOUT_SECONDS)
        except DATABASE_ERRORS:
            raise database_unavailable() from None

    async def _load(self, digest: str, address: str | None) -> _Entry:
        # Anyone can compute a checksum, so failed lookups, which cost a query, are rate-limited.
        if address and digest not in self._entries and self._misses.is_exhausted(address):
            message = "Too many unknown tokens from this address."
            raise Refusal(Reason.RATE_LIMITED, message, retry_after=1)
        try:
            found = await background.join(self._loader.load(digest), TIMEOUT_SECONDS)
        except DATABASE_ERRORS:
            raise database_unavailable() from None
        if digest in found:
            return found[digest]
        self._entries.pop(digest, None)
        if address:
            self._misses.take(address, _MISSES_PER_SECOND, 1)
        raise _not_valid()

    def _add_to_cache(self, found: dict[str, _Entry]) -> None:
        self._entries.update(found)
        while len(self._entries) > _MAX_CACHED:
            self._entries.popitem(last=False)


def _not_valid() -> Refusal:
    return Refusal(Reason.UNAUTHENTICATED, "The access token is not valid, or has expired.")


def _narrowed(owner: Principal, entry: _Entry) -> Principal:
    token = entry.token
    ends_at = token.ends_at.timestamp()
    return replace(
        owner,
        key_id=token.authorization_id,
        expires_at=min(ends_at, owner.expires_at or ends_at),
        rejection=token.rejection or owner.rejection,
        version=min(entry.version, owner.version),
        access_token_digest=token.digest,
        only_category=token.category,
        default_refusals="result",
    )
