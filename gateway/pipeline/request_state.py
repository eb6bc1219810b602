"""`requestState`: what a call needs to continue after `input_required`. The client holds it.

It is an HMAC-signed token that expires, and is valid only for the same owner, revision and request.
It names the limits and the approval that the call has passed, and only those are skipped.
"""

import hashlib
import secrets
import time
from datetime import timedelta

from gateway import jsontext
from gateway.clock import MAX_SKEW_SECONDS, utc_now
from gateway.core.call import MAX_ROUNDS, Answer, Call
from gateway.protocol.errors import Reason, Refusal
from gateway.signing import Signer
from gateway.storage import Database
from gateway.storage.maintenance import delete_gradually
from gateway.storage.portable import upsert
from gateway.storage.tables import continuations

LIFETIME_SECONDS = 600

_PURPOSE = "requestState"
_RETENTION = timedelta(days=1)  # far past its lifetime, since workers' clocks may differ


class RequestStates:
    """Issues and verifies `requestState` tokens, and enforces their single use."""

    def __init__(self, signer: Signer, database: Database) -> None:
        self._signer = signer
        self._database = database

    def attach(self, call: Call, answer: Answer) -> None:
        """Add a signed `requestState` to the answer's result."""
        # Release 0.1.0 accepts no further field, so the round's number is a part of the id.
        state_id = f"{secrets.token_hex(12)}.{call.round}"
        round_ = [state_id, call.first_call_id or call.id, answer.state]
        payload = [_binding(call), *round_, call.counted_under, call.approved]
        answer.result = answer.result | {"requestState": self._signer.sign(_PURPOSE, payload)}

    def resume(self, call: Call) -> str:
        """Restore the state of the call's earlier rounds, and return the token's id."""
        token = call.params["requestState"]
        verified = self._signer.verify(_PURPOSE, token) if isinstance(token, str) else None
        if verified is None or verified[0][0] != _binding(call):
            raise _refused("does not belong to this request")
        (_, state_id, first_call_id, state, counted_under, approved), signed = verified
        # One from a clock that ran ahead would outlive the row which says that it was used.
        if not -MAX_SKEW_SECONDS <= time.time() - signed <= LIFETIME_SECONDS:
            raise _refused("has expired")
        call.first_call_id, call.state = first_call_id, state
        call.counted_under, call.approved = tuple(counted_under), approved and tuple(approved)
        call.round = int(state_id.partition(".")[2] or 1) + 1
        if call.round > MAX_ROUNDS:
            message = f"The call still wanted input after {MAX_ROUNDS} rounds, and was ended."
            raise Refusal(Reason.INVALID_PARAMS, message)
        return str(state_id)

    async def spend(self, state_id: str) -> None:
        """Mark a token as used. Only the first attempt succeeds, on any worker."""
        async with self._database.engine.begin() as connection:
            row = upsert(connection, continuations).values(id=state_id, used_at=utc_now())
            first = row.on_conflict_do_nothing().returning(continuations.c.id)
            if await connection.scalar(first) is None:
                raise _refused("was used already")

    async def delete_expired(self) -> None:
        is_old = continuations.c.used_at < utc_now() - _RETENTION
        await delete_gradually(self._database, continuations.c.id, is_old)


def _binding(call: Call) -> str:
    request = [call.category, call.method, call.target, call.params.get("arguments") or {}]
    # A legacy revision has no rounds, so there it would restart the call on the same approval.
    caller = [call.context.owner.name, call.context.revision]
    return hashlib.sha256(jsontext.canonical([caller, request])).hexdigest()[:32]


def _refused(problem: str) -> Refusal:
    message = f"Invalid params: the requestState {problem}. Call again without it."
    return Refusal(Reason.INVALID_PARAMS, message)
