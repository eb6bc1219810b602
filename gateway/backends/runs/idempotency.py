"""Idempotency-Key handling, so that a repeated request gets the first answer.

That answer must be returned in full, but a stored run has its secrets masked and may have no body.
So it is encrypted with a key derived from the caller's key and request. Only their digests
are stored.
"""

import base64
import hmac
from typing import TYPE_CHECKING

import msgspec

from gateway import jsontext
from gateway.backends.runs.messages import invalid_request
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_MAX_KEY_LENGTH = 255
_ANONYMOUS_ANSWER_BYTES = 4096

_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class IdempotencyKey:
    """A caller's Idempotency-Key, with the digests and the cipher that are derived from it."""

    def __init__(self, key: str, context: RequestContext, body: JsonObject) -> None:
        if not 0 < len(key) <= _MAX_KEY_LENGTH:
            raise invalid_request(f"Idempotency-Key must have 1 to {_MAX_KEY_LENGTH} characters.")
        agent = context.principal.unique_name
        self._is_anonymous = agent is None
        scoped_key = jsontext.encode([agent, None if agent else context.address, key])
        request = hmac.digest(scoped_key, _encode_sorted(body), "sha256")
        self.digest = hmac.digest(scoped_key, b"key", "sha256").hex()
        self.request_digest = hmac.digest(request, b"request", "sha256").hex()
        self._secret = hmac.digest(request, b"answer", "sha256")

    def seal(self, answer: JsonObject) -> str:
        encoded = jsontext.encode(answer)
        if self._is_anonymous and len(encoded) > _ANONYMOUS_ANSWER_BYTES:
            short = {"result": {}, "reasoning": answer["reasoning"][:500], "result_cut": True}
            encoded = jsontext.encode(answer | short)
        return self._cipher().encrypt(encoded).decode()

    def unseal(self, sealed: str) -> JsonObject:
        return jsontext.as_object(jsontext.decode(self._cipher().decrypt(sealed)))

    def _cipher(self) -> "Fernet":
        from cryptography.fernet import Fernet  # imported late to keep commands fast

        return Fernet(base64.urlsafe_b64encode(self._secret))


def idempotency_key(context: RequestContext, body: JsonObject) -> IdempotencyKey | None:
    key = context.headers.get("idempotency-key") if context.headers else None
    return None if key is None else IdempotencyKey(key.strip(), context, body)
