"""Sharing one query among the concurrent lookups of credentials."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from gateway import background
from gateway.storage.lease import Lease

_MAX_BATCH_SIZE = 500
_MAX_BATCH_DELAY_SECONDS = 0.02  # how long a query may wait for the previous one

T = TypeVar("T")


class BatchLoader(ABC, Generic[T]):
    """Loads values by key in batches, each under one access version."""

    def __init__(self, lease: Lease, on_loaded: Callable[[dict[str, T]], None]) -> None:
        self._lease = lease
        self._on_loaded = on_loaded
        self._loading: dict[tuple[str, int], asyncio.Task[dict[str, T]]] = {}
        self._batch: list[tuple[str, int]] = []  # for the latest task, until its query begins
        self._latest: asyncio.Task[dict[str, T]] | None = None

    def load(self, lookup_key: str) -> asyncio.Task[dict[str, T]]:
        # Callers share a load only within one version: an older one may predate a revocation.
        request = lookup_key, self._lease.version
        if request not in self._loading:
            if self._latest is None or not 0 < len(self._batch) < _MAX_BATCH_SIZE:
                self._batch = []
                reading = self._read_after(self._latest, self._batch)
                self._latest = background.share(reading, "principal load")
            self._batch.append(request)
            self._loading[request] = self._latest
        return self._loading[request]

    async def _read_after(
        self, previous: asyncio.Task[dict[str, T]] | None, batch: list[tuple[str, int]]
    ) -> dict[str, T]:
        try:
            try:
                if previous is not None and not previous.done():
                    await asyncio.wait([previous], timeout=_MAX_BATCH_DELAY_SECONDS)
            finally:
                if self._batch is batch:
                    self._batch = []
            found = await self._read([lookup_key for lookup_key, _ in batch], self._lease.version)
            self._on_loaded(found)
            return found
        finally:
            for request in batch:
                del self._loading[request]

    @abstractmethod
    async def _read(self, lookup_keys: list[str], version: int) -> dict[str, T]:
        """Return the values of those keys that exist."""
