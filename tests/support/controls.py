"""Helpers that set limits and decide approvals."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.approvals import decisions
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.limits.store import set_limit
from gateway.policy.store import insert_grant
from tests.support.system import eventually


@pytest.fixture(autouse=True)
def clear_of_midnight():
    """Wait out midnight if it is near, since daily counters reset then."""
    eventually(lambda: time.time() % 86400 < 86400 - 45, timeout=60)


def limit(gateway, agent, rate, pattern="*"):
    return gateway.with_database(lambda db: set_limit(db, agent.name, rate, pattern, actor="test"))


def supervised(gateway, pattern, *allowed):
    """Create an agent whose calls of `pattern` need approval."""
    agent, grant = gateway.agent(*allowed), Grant(parse_pattern(pattern), "approval")

    async def add(database):  # no worker knows the agent yet, so there is no lease to wait out
        async with database.engine.begin() as connection:
            await insert_grant(connection, agent.name, grant, "test")

    gateway.with_database(add)
    return agent


def pending(gateway, agent):
    return gateway.with_database(lambda db: decisions.list_approvals(db, agent=agent.name))


def asked(gateway, agent):
    """Wait for the agent's one pending approval, and return it."""
    [approval] = eventually(lambda: pending(gateway, agent))
    return approval


def stored(gateway, approval_id):
    return gateway.with_database(lambda db: decisions.get_approval(db, approval_id))


def approve(gateway, approval_id):
    return gateway.with_database(lambda db: decisions.approve(db, approval_id, actor="test:ada"))


def at_once(times, work):
    """Run `work(number)` for each number, concurrently on threads."""
    with ThreadPoolExecutor(min(times, 100)) as threads:
        return list(threads.map(work, range(times)))
