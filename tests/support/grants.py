"""Grant shorthand: `vault/echo`, `!vault` to deny, `?vault` for approval, `... when RULE`."""

from hypothesis import strategies as st

from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.policy.store import insert_grant
from gateway.storage import tables
from gateway.storage.access_version import access_transaction

EFFECTS = {"!": "deny", "?": "approval"}


def grant(text):
    pattern, _, rule = text.partition(" when ")
    return Grant(parse_pattern(pattern.lstrip("!?")), EFFECTS.get(text[0], "allow"), rule or None)


def agent_with(gateway, *grants):
    agent = gateway.agent()

    async def add(database):
        # No worker has seen this agent, so there is no lease to wait out.
        async with access_transaction(database, wait=False) as connection:
            for text in grants:
                await insert_grant(connection, agent.name, grant(text), "test")

    gateway.with_database(add)
    return agent


def regrant(gateway, agent, *grants):
    """Give the agent these grants in place of its own."""

    async def replace(database):
        async with access_transaction(database) as connection:
            await connection.execute(tables.grants.delete().filter_by(agent=agent.name))
            for text in grants:
                await insert_grant(connection, agent.name, grant(text), "test")

    gateway.with_database(replace)


def grant_lists(patterns, rules):
    parts = ["", "", "", "!", "?"], patterns, ["" for _ in rules] + [f" when {r}" for r in rules]
    return st.lists(st.tuples(*map(st.sampled_from, parts)).map("".join), min_size=1, max_size=4)
