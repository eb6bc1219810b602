"""`who-can`, beside `explain` and the real call."""

import json
import re

import pytest

from gateway.clock import utc_now
from gateway.storage import tables
from tests.support import UNLIMITED
from tests.support.admin_api import Api
from tests.support.workshop import WORKSHOP, echo

GRANTS = {
    "own": [("vault/ec*", "allow", None)],
    "asks": [("vault", "approval", None)],
    "member": [],
    "barred": [("vault/echo", "deny", None)],
    "ruled": [("vault", "allow", "args.text == agent")],
    "ruled-too": [("vault", "allow", "args.text == agent")],
    "off": [("*", "allow", None)],
    "other": [("cellar", "allow", None)],
}
CROWD = [f"x{number:04}" for number in range(1100)]  # more than one batch of the API's


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    gateway, new = gateways(UNLIMITED + WORKSHOP, dialect=dialect), {"created_at": utc_now()}
    rows = {
        tables.agents: [
            new | {"name": name, "disabled_at": utc_now() if name == "off" else None}
            for name in [*GRANTS, *CROWD]
        ],
        tables.grants: [
            new | {"agent": name, "pattern": pattern, "effect": effect, "condition": rule}
            for name, own in (GRANTS | dict.fromkeys(CROWD[:-1], GRANTS["barred"])).items()
            for pattern, effect, rule in own
        ],
        tables.roles: [new | {"name": "staff"}],
        tables.role_grants: [new | {"role": "staff", "pattern": "vault", "effect": "allow"}],
        tables.role_members: [{"role": "staff", "agent": a} for a in ["member", "barred", *CROWD]],
    }

    async def fill(database):
        async with database.engine.begin() as connection:
            for table, values in rows.items():
                await connection.execute(table.insert(), values)

    gateway.with_database(fill)
    return gateway


def test_each_answer_names_its_grant_and_role(gateway):
    found, api = gateway.cli("who-can", "vault/echo"), Api(gateway)
    assert [(a["agent"], a["decision"], a["grant"], a["role"]) for a in found["agents"]] == [
        ("asks", "approval", "approval vault", None),
        ("member", "allow", "allow vault", "staff"),
        ("own", "allow", "allow vault/ec*", None),
        ("ruled", "depends", "allow vault when args.text == agent", None),
        ("ruled-too", "depends", "allow vault when args.text == agent", None),
        (CROWD[-1], "allow", "allow vault", "staff"),
    ]
    assert (found["keyless"]["decision"], echo(gateway, "vault").status_code) == ("deny", 401)
    assert api.everything("who_can", target="vault/echo", limit=2) == found["agents"]
    page = gateway.http.get("/admin/who-can?target=vault/echo", headers=api.headers).text
    assert re.findall(r'href="/admin/agents/(.+?)"', page) == [a["agent"] for a in found["agents"]]


@pytest.mark.parametrize("target", ["vault/echo", "workshop/echo"])
@pytest.mark.parametrize("arguments", [{}, {"args": json.dumps({"text": "ruled"})}])
def test_it_agrees_with_explain(gateway, target, arguments):
    api = Api(gateway)
    found = api.who_can(target=target, all=True, limit=len(GRANTS), **arguments)
    assert {one["agent"] for one in found["items"]} == GRANTS.keys()
    for one in [found["keyless"], *found["items"]]:
        caller = {"agent": one["agent"]} if one["agent"] else {}
        assert api.explain_call(target=target, **caller, **arguments)["decision"] == one["decision"]


def test_a_mistake_is_not_reported_as_nobody(gateway):
    api = Api(gateway)
    assert "Did you mean 'echo'?" in api.refusal("who_can", target="vault/ecko")[1]
    assert "Did you mean 'vault'?" in api.refusal("who_can", target="vualt/echo")[1]
    assert "text" in api.who_can(target="vault/echo", args='{"text": []}')["notes"][0]
    assert re.search(r"\(no key\) +allow +public", gateway.run("who-can", "workshop/echo").stdout)
