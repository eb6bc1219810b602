"""The agent of each person and workload, which is found by issuer and subject, never by name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway import jsontext
from gateway.audit.changes import record_change
from gateway.auth import tokens
from gateway.clock import utc_now
from gateway.config.federation import ProviderSection, SignInSection
from gateway.core.principal import Identity
from gateway.jsontext import JsonObject
from gateway.storage import Database
from gateway.storage.agents import is_federated
from gateway.storage.portable import storable, upsert
from gateway.storage.tables import agents, identities

_UNSAFE = re.compile(r"[^A-Za-z0-9_.@:/+=|-]+")
_MAX_LABEL_LENGTH = 150  # the admin API takes names of up to 200 characters
_NAME_CLAIMS = ("email", "preferred_username", "name")


@dataclass(frozen=True, slots=True)
class StoredIdentity:
    """Who an agent is at its provider, with the claims and matched roles that were last seen."""

    provider: str
    issuer: str
    subject: str
    claims: JsonObject
    roles: tuple[str, ...]
    seen_at: datetime

    def as_identity(self) -> Identity:
        return Identity(self.provider, self.issuer, self.subject, self.claims)


def identity_digest(section: ProviderSection, subject: str) -> str:
    """Return a key of fixed length. Equal values of different claims are different subjects."""
    return tokens.digest(jsontext.encode_text([section.issuer, section.subject_claim, subject]))


async def find_or_create_agent(
    database: Database, section: ProviderSection, identity: Identity, roles: Collection[str]
) -> str:
    """Return the identity's agent, and note what was seen. The access version is not raised."""
    digest = identity_digest(section, identity.subject)
    seen = {
        "provider": identity.provider,
        "claims": jsontext.encode_text(identity.claims),
        "roles": jsontext.encode_text(list(roles)),
    }
    async with database.engine.connect() as connection:
        query = select(identities).where(identities.c.digest == digest)
        row = (await connection.execute(query)).first()
    if row is not None and all(getattr(row, name) == value for name, value in seen.items()):
        return str(row.agent)
    try:
        return await _store(database, section, identity, digest, seen)
    except IntegrityError:  # another worker has just created it
        return await _store(database, section, identity, digest, seen)


async def read_identities(
    connection: AsyncConnection, names: Collection[str]
) -> dict[str, StoredIdentity]:
    query = select(identities).where(identities.c.agent.in_(names))
    return _by_agent(await connection.execute(query) if names else ())


async def all_identities(database: Database) -> dict[str, StoredIdentity]:
    async with database.engine.connect() as connection:
        return _by_agent(await connection.execute(select(identities)))


async def identity_of(database: Database, agent: str | None) -> StoredIdentity | None:
    if agent is None or not is_federated(agent):
        return None
    async with database.engine.connect() as connection:
        return (await read_identities(connection, [agent])).get(agent)


async def last_seen_notes(database: Database, agent: str | None) -> list[str]:
    """Return what to tell an operator who acts as a person or a workload."""
    if (seen := await identity_of(database, agent)) is None:
        return []
    return [
        f"This uses the claims and the matched roles ({', '.join(seen.roles) or 'none'}) last seen "
        f"for {agent}, at {seen.seen_at:%Y-%m-%d %H:%M:%S} UTC. Its next token may have others."
    ]


def _by_agent(rows: Iterable[Row[*tuple[Any, ...]]]) -> dict[str, StoredIdentity]:
    return {
        row.agent: StoredIdentity(
            row.provider,
            row.issuer,
            row.subject,
            jsontext.decode(row.claims),
            tuple(jsontext.decode(row.roles)),
            row.seen_at,
        )
        for row in rows
    }


async def _store(
    database: Database,
    section: ProviderSection,
    identity: Identity,
    digest: str,
    seen: dict[str, str],
) -> str:
    now = utc_now()
    known = update(identities).where(identities.c.digest == digest).values(**seen, seen_at=now)
    async with database.engine.begin() as connection:
        if existing := await connection.scalar(known.returning(identities.c.agent)):
            return str(existing)
        for name, is_exclusive in _candidate_names(section, identity, digest):
            new = upsert(connection, agents).values(name=name, created_at=now)
            is_new = await connection.scalar(new.on_conflict_do_nothing().returning(agents.c.name))
            # A policy file may have made the agent ahead of its first call.
            if is_new or (is_exclusive and not await read_identities(connection, [name])):
                break
        who = {"issuer": storable(identity.issuer), "subject": storable(identity.subject)}
        await connection.execute(
            insert(identities).values(agent=name, digest=digest, seen_at=now, **who, **seen)
        )
        await record_change(
            connection, name, "agent.create" if is_new else "agent.update", name, **who
        )
        return name


def _candidate_names(
    section: ProviderSection, identity: Identity, digest: str
) -> list[tuple[str, bool]]:
    """Return names in order of preference, and whether each could be no other subject's.

    No label has `~`, so none can imitate a suffix.
    """
    label, is_verified = identity.subject, True
    if isinstance(section, SignInSection):
        claims = identity.claims
        values = map(claims.get, [section.name_claim] if section.name_claim else _NAME_CLAIMS)
        label = next((one for one in values if one and isinstance(one, str)), label)
        # People often choose their own display name, which must not pass for an address.
        addresses = claims.get("email"), claims.get("preferred_username")
        is_imitation = "@" in label and not section.name_claim and label not in addresses
        is_verified = claims.get("email_verified") not in (False, "false") and not is_imitation
    safe = _UNSAFE.sub("_", label)[:_MAX_LABEL_LENGTH]
    name = f"{identity.provider}:{safe}"
    plain = [(name, not isinstance(section, SignInSection))] * (safe == label and is_verified)
    return [*plain, *((f"{name}~{digest[:length]}", True) for length in (12, 32))]
