"""Issuing and deleting sub-keys, as an agent does."""

from tests.support.gateway import Agent


def post_keys(gateway, parent, body):
    return gateway.http.post("/keys", json=body, headers={"X-Agent-Key": parent.key})


def sub_key(gateway, parent, *allow, **fields):
    """Issue a sub-key. The result has its agent's name."""
    response = post_keys(gateway, parent, {"allow": allow, **fields})
    assert response.status_code == 201, response.text
    return Agent(parent.name, response.json()["key"], response.json()["key_id"])


def delete_key(gateway, caller, target):
    return gateway.http.delete(f"/keys/{target.key_id}", headers={"X-Agent-Key": caller.key})
