"""HMAC-signed, timestamped tokens that any worker can verify. They are not encrypted."""

import hashlib
import hmac
from typing import Any

from itsdangerous import BadData, URLSafeTimedSerializer


class Signer:
    """Signs and verifies tokens. The purpose is signed too, so kinds cannot be swapped."""

    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._serializer = URLSafeTimedSerializer(
            secret, signer_kwargs={"digest_method": hashlib.sha256, "key_derivation": "hmac"}
        )

    def sign(self, purpose: str, payload: object) -> str:
        return self._serializer.dumps(payload, salt=purpose)

    def digest(self, purpose: str, content: bytes) -> str:
        """Return a keyed hash, from which the content cannot be guessed without the secret."""
        key = hmac.digest(self._secret.encode(), f"digest of {purpose}".encode(), "sha256")
        return hmac.digest(key, content, "sha256").hex()

    def verify(self, purpose: str, token: str) -> tuple[Any, float] | None:
        """Return the payload and the Unix time of signing, or None if the signature is invalid.

        The caller checks the age, because the library's own check rejects a token from a replica
        whose clock is a second ahead.
        """
        try:
            payload, signed = self._serializer.loads(token, salt=purpose, return_timestamp=True)
        except BadData:
            return None
        return payload, signed.timestamp()
