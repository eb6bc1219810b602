"""A sub-key, and the scopes that narrow what its agent's grants allow."""

import fnmatch
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from gateway.core.patterns import parse_pattern

if TYPE_CHECKING:
    from gateway.core.principal import Identity


class Scope:
    """The patterns and the rule that one sub-key was issued with."""

    def __init__(self, key_id: str, allow: Sequence[str], condition: str | None) -> None:
        self.key_id = key_id
        self.patterns = tuple(map(parse_pattern, allow))
        self.condition = condition
        # A caller chose the patterns, so what is derived from them stays out of shared caches.
        self._by_category: dict[str, re.Pattern[str] | None] = {}

    def __str__(self) -> str:
        rule = "" if self.condition is None else f" when {self.condition}"
        return f"{self.key_id}: {', '.join(map(str, self.patterns))}{rule}"

    def tools_in(self, category: str) -> re.Pattern[str] | None:
        """Return an expression for the names of its tools in a category, if it has any."""
        if category not in self._by_category:
            globs = [one.tool or "*" for one in self.patterns if one.matches_category(category)]
            either = "|".join(map(fnmatch.translate, globs))
            self._by_category[category] = re.compile(either) if globs else None
        return self._by_category[category]

    def includes(self, category: str, tool: str | None) -> bool:
        """With no tool, whether it includes resources and prompts, which no rule can judge."""
        if tool is None:
            return self.condition is None and any(p.matches(category, None) for p in self.patterns)
        tools = self.tools_in(category)
        return tools is not None and tools.match(tool) is not None


class AccessTokenRoot(Struct, frozen=True):
    """The OAuth access token that a chain of sub-keys starts from."""

    digest: str


class JwtRoot(Struct, frozen=True):
    """The JWT that a chain of sub-keys starts from."""

    identity: "Identity"
    generation: int  # of its agent, which the same JWT makes anew after a deletion


class SubKey(Struct, frozen=True, eq=False):
    """A sub-key, as the database described it at one moment."""

    id: str
    name: str | None
    agent: str
    digest: str
    # Its chain starts from an agent key with this digest, a JWT or an access token.
    root: str | JwtRoot | AccessTokenRoot
    ancestors: tuple[str, ...]  # the id of that credential, then of each sub-key above this one
    scopes: tuple[Scope, ...]  # of those sub-keys, then its own
    expires_at: float  # Unix time
    is_revoked: bool
    generation: int  # its agent's, as in `Principal`

    @property
    def parent_id(self) -> str:
        return self.ancestors[-1]
