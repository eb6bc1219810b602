"""An agent's grants beside what it called, and the narrower grants that would have served."""

import glob
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gateway.admin.history import Use, read_history
from gateway.catalog import Catalog
from gateway.core.grant import Grant
from gateway.core.patterns import Pattern, parse_pattern
from gateway.errors import OperatorError
from gateway.storage import Database

Target = tuple[str, str | None]  # a category with a tool, or with None for resources and prompts


@dataclass(frozen=True, slots=True)
class GrantUse:
    grant: str
    calls: int  # that it matches: those let through, or for a deny those refused


@dataclass(frozen=True, slots=True)
class Review:
    agent: str
    uses: list[Use]
    grants: list[GrantUse]
    proposed: list[str]
    commands: list[str]  # that lead from the grants to the proposed ones


async def review_agent(
    catalog: Catalog, database: Database, agent: str, *, since: datetime | None = None
) -> Review:
    held, uses = await read_history(database, agent, since)
    used = [(use.category, use.tool) for use in uses if use.calls > use.refused]
    proposed = narrowed(held, used, await _public(catalog, used))
    # Additions first, and rules go last, so that stopping midway breaks no call and lifts no rule.
    dropped = sorted(
        (grant for grant in held if grant not in proposed),
        key=lambda grant: (grant.condition is not None, grant.effect != "allow"),
    )
    commands = [_command("add", agent, grant) for grant in proposed if grant not in held]
    commands += [_command("remove", agent, grant) for grant in dropped]
    counted = [GrantUse(str(grant), _calls_under(grant, uses)) for grant in held]
    return Review(agent, uses, counted, list(map(str, proposed)), commands)


def narrowed(
    held: Sequence[Grant], used: Sequence[Target], public: Collection[Target]
) -> list[Grant]:
    """Grants that decide all that was used as `held` does, and nothing else more leniently."""
    # Where tools stay open without being named, every rule and approval must stay as well.
    whole = [
        category
        for category, tool in used
        if tool is None
        and (category, None) not in public
        and any(_is_plain_allow(g) and g.pattern.matches(category, None) for g in held)
    ]
    open_ = sorted({*whole, *(category for category, tool in public if tool is None)})

    def patterns_for(grant: Grant) -> Iterator[Pattern]:
        pattern, is_plain = grant.pattern, _is_plain_allow(grant)
        if grant.effect == "deny":
            yield pattern
            return
        if is_plain:
            yield from (Pattern(name, None) for name in whole if pattern.matches(name, None))
        else:
            yield from (Pattern(name, pattern.tool) for name in open_ if pattern.reaches(name))
        for category, tool in used:
            ruled = any(_is_ruled_allow(g) and g.pattern.matches(category, tool) for g in held)
            needs_none = ruled or category in whole or (category, tool) in public
            is_served = needs_none if is_plain else category in open_
            if tool is not None and not is_served and pattern.matches(category, tool):
                yield _exactly(category, tool, pattern)

    each = (Grant(p, grant.effect, grant.condition) for grant in held for p in patterns_for(grant))
    return list(dict.fromkeys(each))


def _is_plain_allow(grant: Grant) -> bool:
    return grant.effect == "allow" and grant.condition is None


def _is_ruled_allow(grant: Grant) -> bool:
    return grant.effect == "allow" and grant.condition is not None


def _exactly(category: str, tool: str, otherwise: Pattern) -> Pattern:
    try:
        return parse_pattern(f"{category}/{glob.escape(tool)}")
    except OperatorError:  # an upstream's name for a tool may be any text
        return otherwise


async def _public(catalog: Catalog, used: Sequence[Target]) -> set[Target]:
    public: set[Target] = set()
    for name, backend in catalog.backends.items():
        if backend.public:
            tools = await backend.known_tools() or {}
            private = {tool.name for tool in tools.values() if tool.private}
            public.add((name, None))
            public |= {target for target in used if target[0] == name and target[1] not in private}
    return public


def _calls_under(grant: Grant, uses: Sequence[Use]) -> int:
    return sum(
        use.refused if grant.effect == "deny" else use.calls - use.refused
        for use in uses
        if grant.pattern.matches(use.category, use.tool)
    )


def _command(verb: str, agent: str, grant: Grant) -> str:
    words = ["gateway", "grant", verb, agent, str(grant.pattern)]
    if verb == "remove" or grant.effect != "allow":
        words.append(f"--{grant.effect}")
    return shlex.join(words if grant.condition is None else [*words, "--when", grant.condition])
