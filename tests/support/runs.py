"""Helpers for POST /run."""

from tests.support.system import ROOT

WORKSHOP = f"[categories.workshop]\npath = '{ROOT}/tests/fixtures/workshop.py'\n"


def handyman(name, *settings):
    lines = [f"[agents.{name}]", f"path = '{ROOT}/tests/fixtures/handyman.py'", *settings]
    return "\n".join(lines) + "\n"


def body_for(agent, payload=None, **more):
    context = {"triggered_by": "platform", "agent_name": agent, "payload": payload or {}}
    return {"context": context, **more}


def post_run(gateway, caller, body, *, once=None, status=200):
    """Post a run, whose answer must have the four fields. `once` is an Idempotency-Key."""
    headers = {"X-Agent-Key": caller and caller.key, "Idempotency-Key": once}
    sent = {name: value for name, value in headers.items() if value is not None}
    return four_fields(gateway.http.post("/run", json=body, headers=sent), status)


def four_fields(response, status):
    assert response.status_code == status, response.text
    answer = response.json()
    assert answer["decision"] in (("acted", "skipped", "failed") if status == 200 else ("failed",))
    assert answer["success"] is (answer["decision"] != "failed")
    assert isinstance(answer["result"], dict)
    assert isinstance(answer["reasoning"], str)
    return answer


def run(gateway, caller, agent, payload=None, *, once=None, status=200, **more):
    return post_run(gateway, caller, body_for(agent, payload, **more), once=once, status=status)


def note(text):
    """Return a job with an effect that `notes` can count."""
    return {"do": ["workshop/note", {"text": text}]}


def notes(gateway, text):
    return len(gateway.sql("SELECT 1 FROM workshop_notes WHERE text = :text", text=text))
