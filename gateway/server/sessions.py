"""Session ids for the legacy revisions.

An id is an HMAC-signed stateless token of what the client declared in `initialize`, so any worker
can read it and nothing is stored. It is bound to its owner and its category, and is not a
credential.
"""

import secrets
import time
from functools import lru_cache

from gateway import jsontext
from gateway.core.context import RequestContext, Session
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import revisions
from gateway.protocol.errors import Reason, Refusal
from gateway.server.replica_protocol import SESSION_PURPOSE
from gateway.signing import Signer

_LIFETIME_SECONDS = 30 * 86400
_MAX_ENDED = 10_000
_MAX_CAPABILITY_BYTES = 1500  # the id travels in a header


def new_session(revision: str, client: str | None, capabilities: JsonObject) -> Session:
    return Session(secrets.token_urlsafe(12), revision, client, capabilities)


def continues_session(context: RequestContext, payload: object) -> bool:
    """Return whether a session id that came with this body applies to it."""
    is_initialize = as_object(payload).get("method") == "initialize"
    return revisions.has_sessions(context.revision) and not is_initialize


class Sessions:
    """Issues and verifies session ids."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._verify_cached = lru_cache(maxsize=4096)(self._verify)
        self._ended: dict[str, None] = {}

    def token_for(self, context: RequestContext, session: Session) -> str:
        capabilities = session.capabilities
        if len(jsontext.encode(capabilities)) > _MAX_CAPABILITY_BYTES:
            kept = capabilities.keys() & {"elicitation", "roots", "sampling"}
            capabilities = {name: {} for name in kept}
        owner = [context.owner.name, context.category]
        details = [session.id, session.revision, session.client, jsontext.encode_text(capabilities)]
        return self._signer.sign(SESSION_PURPOSE, [owner, details])

    def resume(self, context: RequestContext, token: str) -> Session:
        owner, session, signed_at = self._verify_cached(token)
        is_own = owner == [context.owner.name, context.category]
        if not is_own or session.id in self._ended or time.time() > signed_at + _LIFETIME_SECONDS:
            raise _unknown_session()
        return session

    def end(self, session: Session) -> None:
        """Reject the session from now on.

        Only this worker remembers that, and not forever. This is safe because the id grants nothing
        that the key does not.
        """
        if len(self._ended) >= _MAX_ENDED:
            del self._ended[next(iter(self._ended))]
        self._ended[session.id] = None

    def _verify(self, token: str) -> tuple[object, Session, float]:
        verified = self._signer.verify(SESSION_PURPOSE, token)
        if verified is None:
            raise _unknown_session()
        (owner, (session_id, revision, client, capabilities)), signed_at = verified
        session = Session(session_id, revision, client, as_object(jsontext.decode(capabilities)))
        return owner, session, signed_at


def _unknown_session() -> Refusal:
    return Refusal(Reason.UNKNOWN_SESSION, "Session not found. Send initialize to start a new one.")
