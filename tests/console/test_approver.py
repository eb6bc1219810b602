"""An approver decides approvals and sees nothing else. test_route_table.py tries every route."""

import re

import pytest

from tests.support.admins import bearer, new_admin, signed_in
from tests.support.controls import asked, stored, supervised


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways("[approvals]\nwait_seconds = 0")


def held(gateway):
    agent = supervised(gateway, "office/add")
    gateway.call("office", "add", {"a": 1, "b": 2}, key=agent.key)
    return asked(gateway, agent)


def test_an_approver_decides_in_the_console_and_every_link_opens(gateway):
    created = gateway.cli("admin", "create", "ada", "--approver")
    [listed] = [one for one in gateway.cli("admin", "list") if one["admin"] == "ada"]
    assert (listed["approver"], listed["read_only"]) == (True, False)
    approval = held(gateway)
    page = f"/admin/approvals/{approval.id}"
    with signed_in(gateway, created["link"]) as browser:
        landing = browser.get("/admin", follow_redirects=True).text
        assert "<small>Approver</small>" in landing
        assert page in landing
        pending = browser.get(page).text
        assert f'action="{page}/approve"' in pending
        assert f'action="{page}/reject"' in pending
        assert browser.post(f"{page}/approve", data={"csrf": browser.csrf}).status_code == 303
        pages = landing + pending + browser.get(page).text + browser.get("/admin/approvals").text
        for link in set(re.findall(r'href="(/[^"]*)"', pages)):
            assert browser.get(link, follow_redirects=True).status_code == 200, link
        browser.post("/admin/sign-out", data={"csrf": browser.csrf})
    assert stored(gateway, approval.id).decided_by == "admin:ada"
    assert not gateway.sql("SELECT 1 FROM gateway_admin_passes WHERE admin = 'ada'")


def test_an_approver_rejects_through_the_api_and_learns_no_agents_name(gateway):
    headers = bearer(new_admin(gateway, approver=True).token)
    approval = held(gateway)
    rejected = gateway.http.post(f"/admin/api/approvals/{approval.id}/reject", headers=headers)
    assert rejected.json()["status"] == "rejected"
    near = {"agent": gateway.agent("*").name[:-1]}
    assert gateway.http.get("/admin/api/approvals", params=near, headers=headers).json() == {
        "items": [],
        "next_cursor": None,
    }
