"""`requestState`: what a call needs to go on after `input_required`, held by the client meanwhile.

It is signed, expires, and fits only the agent, the revision and the very request that it came from.
It names the limits and the approval that the call has passed, and only those are skipped.
"""

import hashlib
import secrets
import time
from datetime import timedelta

from gateway import jsontext
from gateway.clock import utc_now
from gateway.core.call import Answer, Call
from gateway.protocol.errors import Reason, Refusal
from gateway.signing import Signer
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually
from gateway.storage.portable import upsert
from gateway.storage.tables import continuations

LIFETIME_SECONDS = 600

_PURPOSE = "requestState"
_REMEMBERED = timedelta(days=1)  # far past its lifetime, since workers' clocks may differ


class RequestStates:
    def __init__(self, signer: Signer, database: Database) -> None:
        self._signer = signer
        self._database = database

    def seal(self, call: Call, answer: Answer) -> None:
        round_ = [secrets.token_hex(12), call.first_call_id or call.id, answer.state]
        payload = [_binding(call), *round_, call.counted_under, call.approved]
        answer.result = answer.result | {"requestState": self._signer.sign(_PURPOSE, payload)}

    def resume(self, call: Call) -> str:
        """Give the call what its earlier rounds left. Returns the continuation's id."""
        token = call.params["requestState"]
        verified = self._signer.verify(_PURPOSE, token) if isinstance(token, str) else None
        if verified is None or verified[0][0] != _binding(call):
            raise _refused("does not belong to this request")
        (_, continuation_id, first_call_id, state, counted_under, approved), signed = verified
        if time.time() > signed + LIFETIME_SECONDS:
            raise _refused("has expired")
        call.first_call_id, call.state = first_call_id, state
        call.counted_under, call.approved = tuple(counted_under), approved and tuple(approved)
        return str(continuation_id)

    async def spend(self, continuation_id: str) -> None:
        """Of all who try, on any worker, one succeeds."""
        async with self._database.engine.begin() as connection:
            row = upsert(connection, continuations).values(id=continuation_id, used_at=utc_now())
            first = row.on_conflict_do_nothing().returning(continuations.c.id)
            if await connection.scalar(first) is None:
                raise _refused("was used already")

    async def forget_expired(self) -> None:
        is_old = continuations.c.used_at < utc_now() - _REMEMBERED
        await delete_gradually(self._database, continuations.c.id, is_old)


def _binding(call: Call) -> str:
    request = [call.category, call.method, call.target, call.params.get("arguments") or {}]
    # An older revision has no rounds: there it would begin the call again, on the same approval.
    caller = [call.context.owner.agent, call.context.revision]
    return hashlib.sha256(jsontext.canonical([caller, request])).hexdigest()[:32]


def _refused(problem: str) -> Refusal:
    message = f"Invalid params: the requestState {problem}. Call again without it."
    return Refusal(Reason.INVALID_PARAMS, message)
