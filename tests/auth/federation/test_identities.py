"""Finding the agent of a person or a workload by issuer and subject."""

import asyncio
import re

import pytest

from gateway.auth.federation.identities import find_or_create_agent
from gateway.config.federation import IssuerSection, SignInSection
from gateway.core.principal import Identity

RULES = [{"when": "true"}]
PEOPLE = SignInSection(issuer="https://login.example.com", client_id="gateway", match=RULES)
CI = IssuerSection(issuer="https://ci.example.com", audience="gateway", match=RULES)


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(dialect=dialect, start=False)


def agent_of(database, section, subject, provider="user", **claims):
    identity = Identity(provider, section.issuer, subject, claims)
    return find_or_create_agent(database, section, identity, [])


def test_a_person_is_never_found_by_name(gateway):
    async def check(database):
        ana = "user:ana@example.com"
        assert await agent_of(database, PEOPLE, "1", email="ana@example.com") == ana
        assert await agent_of(database, PEOPLE, "1", email="changed@example.com") == ana
        elsewhere = PEOPLE.model_copy(update={"issuer": "https://other.example.com"})
        by_oid = PEOPLE.model_copy(update={"subject_claim": "oid"})
        others = {
            await agent_of(database, section, subject, email="ana@example.com")
            for section, subject in [(PEOPLE, "2"), (elsewhere, "1"), (by_oid, "1")]
        }
        assert len(others) == 3
        assert all(re.fullmatch(rf"{ana}~[0-9a-f]{{12}}", name) for name in others)
        imitation = await agent_of(database, PEOPLE, "3", email=min(others).removeprefix("user:"))
        assert imitation not in others
        unverified = await agent_of(database, PEOPLE, "4", email="ceo@a.com", email_verified=False)
        assert unverified.startswith("user:ceo@a.com~")
        assert await agent_of(database, PEOPLE, "5", email=[], name="Bo") == "user:Bo"
        display_name = await agent_of(database, PEOPLE, "7", name="boss@a.com")
        assert display_name.startswith("user:boss@a.com~")
        by_upn = PEOPLE.model_copy(update={"name_claim": "upn"})
        assert await agent_of(database, by_upn, "6", email="a@a.com", upn="cy") == "user:cy"

    gateway.with_database(check)


def test_odd_subjects_get_distinct_plain_names(gateway):
    long = "".join(f"{n:x}" for n in range(5000))
    subjects = ["a b", "a_b", "a\0b", "a\nb", "a%2Fb", "<b>", "\u202eé", long + "1", long + "2"]

    async def names(database):
        return [await agent_of(database, CI, subject, "ci", sub=subject) for subject in subjects]

    first = gateway.with_database(names)
    assert len(set(first)) == len(subjects)
    assert all(re.fullmatch(r"ci:[a-z0-9_~F]{1,170}", name) for name in first)
    assert gateway.with_database(names) == first


def test_concurrent_first_calls_make_one_agent_and_raise_no_version(gateway):
    async def at_once(database):
        return await asyncio.gather(*(agent_of(database, CI, "job", "ci") for _ in range(8)))

    before = gateway.sql("SELECT version FROM gateway_access_version")
    assert set(gateway.with_database(at_once)) == {"ci:job"}
    assert len(gateway.sql("SELECT 1 FROM gateway_agents WHERE name LIKE 'ci:job%'")) == 1
    assert len(gateway.sql("SELECT 1 FROM gateway_changes WHERE agent LIKE 'ci:job%'")) == 1
    assert gateway.sql("SELECT version FROM gateway_access_version") == before


def test_only_a_workload_takes_an_agent_that_a_policy_file_made_for_it(gateway):
    for name in ("ci:planned", "user:planned"):
        gateway.sql(
            "INSERT INTO gateway_agents (name, created_at) VALUES (:n, CURRENT_TIMESTAMP)", n=name
        )

    async def check(database):
        assert await agent_of(database, CI, "planned", "ci") == "ci:planned"
        moved = CI.model_copy(update={"issuer": "https://other.example.com"})
        assert (await agent_of(database, moved, "planned", "ci")).startswith("ci:planned~")
        assert (await agent_of(database, PEOPLE, "planned")).startswith("user:planned~")

    gateway.with_database(check)
