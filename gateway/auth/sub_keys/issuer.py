"""Issuing and revoking sub-keys for agents, so that a busy agent delays only itself."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from gateway import background
from gateway.auth.sub_keys import store
from gateway.auth.sub_keys.request import SubKeyRequest, parse_request
from gateway.config.models import SubKeys
from gateway.core.principal import Principal
from gateway.errors import OperatorError
from gateway.protocol.errors import Reason, Refusal
from gateway.storage import Database
from gateway.storage.access_version import wait_out_lease
from gateway.storage.errors import join_query
from gateway.storage.locks import TIMEOUT_SECONDS

_MAX_DEPTH = 5
# A request uses up some time of its agent's, which may run this far ahead of the clock.
_BURST_SECONDS = 1
_MIN_CHARGE_SECONDS, _MAX_CHARGE_SECONDS = 1 / 200, 0.25
_CPU_SHARE = 0.1  # of a worker, for compiling one agent's rules and patterns
_CPU_SECONDS_PER_CHARACTER = 4e-6  # of a pattern, which is compiled at its first use
_BATCH_DELAY_SECONDS = 0.05

_Results = list[store.IssuedSubKey | Refusal]


@dataclass(slots=True)
class _Batch:
    """One agent's requests that share a transaction."""

    asked: list[tuple[Principal, SubKeyRequest]] = field(default_factory=list)
    is_open: bool = True
    task: asyncio.Task[_Results] = field(init=False)


class SubKeyIssuer:
    """Serves agents' requests for sub-keys, with one transaction of a kind at a time for each."""

    def __init__(self, database: Database, get_settings: Callable[[], SubKeys]) -> None:
        self._database = database
        self._get_settings = get_settings
        self._charged_until: dict[str, float] = {}
        self._latest: dict[str, _Batch] = {}
        # Apart from issuing, so that a helper which keeps at it cannot delay its own revocation.
        self._revoking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def issue(self, parent: Principal, body: Any) -> store.IssuedSubKey:
        if not self._get_settings().enabled:
            raise Refusal(Reason.FORBIDDEN, "Sub-keys are switched off (sub_keys.enabled).")
        if parent.sub_key and len(parent.sub_key.scopes) >= _MAX_DEPTH:
            message = f"This sub-key is {_MAX_DEPTH} deep, so it cannot issue another."
            raise Refusal(Reason.FORBIDDEN, message)
        agent = str(parent.agent)
        request = self._parse_within_rate(agent, body)
        batch = previous = self._latest.get(agent)
        if batch is None or not batch.is_open:
            batch = self._latest[agent] = _Batch()
            batch.task = background.share(self._insert(agent, batch, previous), "sub-key issue")
        place = len(batch.asked)
        batch.asked.append((parent, request))
        result = (await join_query(batch.task, TIMEOUT_SECONDS))[place]
        if isinstance(result, Refusal):
            raise result
        return result

    async def revoke(self, caller: Principal, key_id: str) -> None:
        """Return once no worker accepts the sub-key, or any below it."""
        is_found = False
        if store.ID.fullmatch(key_id):
            async with self._revoking.setdefault(str(caller.agent), asyncio.Lock()):
                revoking = store.revoke_descendant(self._database, caller, key_id)
                task = background.share(revoking, "sub-key revocation")
                is_found = await join_query(task, TIMEOUT_SECONDS)
        if not is_found:
            message = "There is no sub-key with that key_id below this key. It may have expired."
            raise Refusal(Reason.UNKNOWN_RESOURCE, message)
        await wait_out_lease()

    def _parse_within_rate(self, agent: str, body: Any) -> SubKeyRequest:
        now, began = time.monotonic(), time.thread_time()
        until = max(now, self._charged_until.get(agent, now))
        if until - now > _BURST_SECONDS:
            message = "The agent is asking for sub-keys too quickly."
            raise Refusal(Reason.RATE_LIMITED, message, retry_after=1)
        characters = 0
        try:
            request = parse_request(body)
            characters = sum(map(len, request.allow))
            return request
        except OperatorError as error:
            raise Refusal(Reason.INVALID_PARAMS, str(error)) from None
        finally:
            cpu = time.thread_time() - began + characters * _CPU_SECONDS_PER_CHARACTER
            charge = min(max(cpu / _CPU_SHARE, _MIN_CHARGE_SECONDS), _MAX_CHARGE_SECONDS)
            self._charged_until[agent] = until + charge

    async def _insert(self, agent: str, batch: _Batch, previous: _Batch | None) -> _Results:
        try:
            if previous is not None:  # the agent is busy, so it is worth waiting for more
                await asyncio.wait([previous.task])
                await asyncio.sleep(_BATCH_DELAY_SECONDS)
            batch.is_open = False
            max_live = self._get_settings().max_live
            return await store.insert_sub_keys(self._database, agent, batch.asked, max_live)
        finally:
            if self._latest[agent] is batch:
                del self._latest[agent]
