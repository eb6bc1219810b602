"""Who is calling."""

import time
from typing import Literal

from msgspec import Struct

from gateway.core.grant import Grants, Limit
from gateway.core.sub_key import SubKey
from gateway.jsontext import JsonObject


def unique_name_of(agent: str, generation: int) -> str:
    """Return a text that no other agent ever has, even after this one is deleted.

    For the first agent of a name it must stay that name, which stored digests and tokens contain.
    """
    return f"{agent} #{generation + 1}" if generation else agent


class Owner(Struct, frozen=True):
    """Whom upstream sessions, tasks, cached lists and signed tokens belong to.

    It is an agent, one of its sub-keys, or else the MCP session of a caller with no key. With none
    of them, it stands for all the anonymous callers that cannot be told apart.
    """

    agent: str | None = None
    session_id: str | None = None
    sub_key_id: str | None = None
    generation: int = 0

    @property
    def name(self) -> str | None:
        """What signed tokens are bound to. For an agent it is the agent's unique name."""
        agent = self.agent and unique_name_of(self.agent, self.generation)
        return agent if self.sub_key_id is None else f"{agent} {self.sub_key_id}"

    @property
    def is_distinct(self) -> bool:
        """Whether it is one caller rather than all anonymous ones."""
        return self.agent is not None or self.session_id is not None

    def __str__(self) -> str:
        """This form is stored in the database."""
        if self.agent is not None:
            return f"agent:{self.name}"
        return "anonymous" if self.session_id is None else f"session:{self.session_id}"


class Identity(Struct, frozen=True):
    """A person or a workload, with the claims that its identity provider has signed."""

    provider: str  # `user` for `[sign_in]`, or else the name of an `[issuers]` table
    issuer: str
    subject: str
    claims: JsonObject
    signed_by: str | None = None  # for a bearer JWT, the fingerprint of its issuer's key


class Principal(Struct, frozen=True, eq=False):
    """An authenticated caller and its policy, as the database described them at one moment."""

    agent: str | None  # None for a caller with no credential
    key_id: str | None = None
    grants: Grants = Grants()  # in layers: its own, then each role's
    expires_at: float | None = None  # Unix time
    rejection: str | None = None  # why it must be refused, as the caller is told
    version: int = 0  # the access version that it was read under
    limits: tuple[Limit, ...] = ()  # its own and its roles'
    roles: tuple[str, ...] = ()
    sub_key: SubKey | None = None  # its scopes narrow the grants, and `key_id` is its id
    identity: Identity | None = None  # None for an agent with a key
    access_token_digest: str | None = None  # for an OAuth token, and the sub-keys below it
    only_category: str | None = None  # the one that its credential is bound to, if any
    default_refusals: Literal["error", "result"] = "error"  # unless the client option is set
    generation: int = 0  # how many agents of its name were deleted before it

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def claims(self) -> JsonObject | None:
        return None if self.identity is None else self.identity.claims

    @property
    def unique_name(self) -> str | None:
        return self.agent and unique_name_of(self.agent, self.generation)

    def owner(self, session_id: str | None = None) -> Owner:
        """An agent owns the same things in all of its sessions. A sub-key owns none of them."""
        if self.agent is None:
            return Owner(None, session_id)
        sub_key_id = None if self.sub_key is None else self.sub_key.id
        return Owner(self.agent, None, sub_key_id, self.generation)


ANONYMOUS = Principal(agent=None)
