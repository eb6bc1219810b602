"""A worker's cache of sub-keys, under a lease of its own.

Agents revoke sub-keys at will, so a revocation must not empty a cache as the access version does.
Each renewal of this lease reads which sub-keys were revoked since the last, and drops only those.
"""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from gateway import background
from gateway.auth.sub_keys import store
from gateway.config.models import SubKeys
from gateway.core.principal import Principal
from gateway.core.sub_key import SubKey
from gateway.protocol.errors import database_unavailable
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.lease import TIMEOUT_SECONDS, Lease

# After a longer gap, the row of a revoked sub-key might have been removed unseen.
_MAX_GAP_SECONDS = store.RETENTION_SECONDS / 5


class SubKeyCache(Lease):
    """Finds a sub-key by its digest, usually without a query. Its `version` never changes."""

    def __init__(self, database: Database, get_settings: Callable[[], SubKeys]) -> None:
        super().__init__(database)
        self._get_settings = get_settings
        self._cached: dict[str, SubKey] = {}
        self._principals: dict[str, tuple[Principal, Principal]] = {}  # its root's, and its own
        # Each agent's digests, oldest first, so that it can evict only its own.
        self._by_agent: dict[str, dict[str, None]] = {}
        self._loading: dict[str, asyncio.Task[SubKey | None]] = {}
        self._dropped: dict[str, asyncio.Event] = {}  # for the sub-keys that streams watch
        self._revoked_up_to: int | None = None
        self._read_at = 0.0

    @property
    def is_enabled(self) -> bool:
        return self._get_settings().enabled

    def __contains__(self, digest: str) -> bool:
        return digest in self._cached

    def is_current(self, sub_key: SubKey) -> bool:
        return self.is_valid() and self._cached.get(sub_key.digest) is sub_key and self.is_enabled

    async def get(self, digest: str) -> SubKey | None:
        if not self.is_valid():
            await self.refresh()
        if sub_key := self._cached.get(digest):
            return sub_key
        if digest not in self._loading:
            self._loading[digest] = background.share(self._load(digest), "sub-key load")
        try:
            return await background.join(self._loading[digest], TIMEOUT_SECONDS)
        except DATABASE_ERRORS:
            raise database_unavailable() from None

    def narrowed(self, root: Principal, sub_key: SubKey) -> Principal:
        """Return the sub-key's principal. It is built once for each principal of its root."""
        known = self._principals.get(sub_key.digest)
        if known and known[0] is root and known[1].sub_key is sub_key:
            return known[1]
        revoked = "The sub-key was revoked." if sub_key.is_revoked else None
        principal = replace(
            root,
            key_id=sub_key.id,
            expires_at=min(sub_key.expires_at, root.expires_at or sub_key.expires_at),
            rejection=root.rejection or revoked,
            sub_key=sub_key,
        )
        if self._cached.get(sub_key.digest) is sub_key:
            self._principals[sub_key.digest] = root, principal
        return principal

    def last_principal(self, digest: str) -> Principal | None:
        """Return what `narrowed` last did, if the leases alone can tell whether it still holds."""
        known = self._principals.get(digest)
        # A reload can switch OAuth off, and that changes no version.
        return known[1] if known and known[1].access_token_digest is None else None

    async def until_stale(self, sub_key: SubKey) -> None:
        """Return when the sub-key must be looked up again, or the database does not respond."""
        if self._cached.get(sub_key.digest) is sub_key:
            dropped = self._dropped.setdefault(sub_key.digest, asyncio.Event())
            await background.first(dropped.wait(), self.until_changed(self.version))

    async def delete_ended(self) -> None:
        """Remove expired and revoked sub-keys, from this cache and from the database."""
        now = time.time()
        for digest in [one.digest for one in self._cached.values() if one.expires_at < now]:
            self._drop(digest)
        await store.delete_ended(self._database)

    async def _load(self, digest: str) -> SubKey | None:
        try:
            sub_key = await store.read_sub_key(self._database, digest)
        finally:
            # A revocation that was read meanwhile has taken this load off the list.
            if is_wanted := self._loading.get(digest) is asyncio.current_task():
                del self._loading[digest]
        if sub_key is not None and is_wanted:
            own = self._by_agent.setdefault(sub_key.agent, {})
            self._cached[digest], own[digest] = sub_key, None
            if len(own) > 2 * self._get_settings().max_live:
                self._drop(next(iter(own)))
        return sub_key

    async def _fetch_version(self) -> int:
        started_at = time.monotonic()
        is_complete = self.is_enabled and started_at - self._read_at < _MAX_GAP_SECONDS
        since = self._revoked_up_to if is_complete else None
        self._revoked_up_to, revoked = await store.revocations_after(self._database, since)
        self._read_at = started_at
        for digest in revoked if since is not None else [*self._cached, *self._loading]:
            self._drop(digest)
        return self.version

    def _drop(self, digest: str) -> None:
        self._loading.pop(digest, None)
        self._principals.pop(digest, None)
        if sub_key := self._cached.pop(digest, None):
            own = self._by_agent[sub_key.agent]
            del own[digest]
            if not own:
                del self._by_agent[sub_key.agent]
        if dropped := self._dropped.pop(digest, None):
            dropped.set()
