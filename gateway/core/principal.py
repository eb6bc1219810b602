"""Who is calling."""

from msgspec import Struct

from gateway.core.grant import Grants, Limit


class Owner(Struct, frozen=True):
    """Whom upstream sessions, tasks, cached lists and signed tokens belong to.

    It is an agent, or else the MCP session of a caller with no key. With neither, it stands for
    all the anonymous callers that cannot be told apart.
    """

    agent: str | None = None
    session_id: str | None = None

    @property
    def is_distinct(self) -> bool:
        """Whether it is one caller rather than all anonymous ones."""
        return self.agent is not None or self.session_id is not None

    def __str__(self) -> str:
        """This form is stored in the database."""
        if self.agent is not None:
            return f"agent:{self.agent}"
        return "anonymous" if self.session_id is None else f"session:{self.session_id}"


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

    def owner(self, session_id: str | None = None) -> Owner:
        """An agent owns the same things in all of its sessions."""
        return Owner(None, session_id) if self.agent is None else Owner(self.agent)


ANONYMOUS = Principal(agent=None)
