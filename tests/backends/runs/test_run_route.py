"""POST /run: who may run an agent, what the agent may do, and the shape of every response."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.auth.agents import set_enabled, show_agent
from gateway.backends.spec import SharedState
from gateway.catalog import Catalog
from gateway.config.load import read_settings
from gateway.errors import OperatorError
from gateway.policy.store import remove_grants
from tests.support import ROOT
from tests.support.runs import WORKSHOP, body_for, four_fields, handyman, note, notes, post_run, run

CONFIG = (
    "[limits]\nanonymous_writes_per_minute = 1\n"
    + WORKSHOP
    + handyman("handyman")
    + handyman("twin")
    + handyman("hasty", "timeout = 0.3")
    + handyman("open", "public = true")
    + '[agents.off]\nenabled = false\nurl = "${UNSET}"\n'
    + f"[agents.meeting_planner]\npath = '{ROOT}/examples/custom-agent/meeting_planner.py'\n"
)


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(CONFIG)


@pytest.fixture(scope="module")
def run_caller(gateway):
    return gateway.agent("*", name="run_caller")


def test_anyone_can_list_the_agents(gateway):
    agents = {agent["name"]: agent for agent in gateway.http.get("/run").json()["agents"]}
    assert list(agents) == ["ceo_agent", "handyman", "hasty", "meeting_planner", "open", "twin"]
    one = agents["handyman"]
    assert (one["version"], one["description"], one["public"]) == ("2.1", "Does odd jobs.", False)
    assert "until" in one["inputs"]["properties"]
    assert one["outputs"]["required"] == ["got"]


def test_a_caller_needs_the_grant_unless_the_agent_is_public(gateway):
    job, other = note("refused"), gateway.agent("run/twin", "workshop")
    run(gateway, None, "handyman", job, status=401)
    assert "run/handyman" in run(gateway, other, "handyman", job, status=403)["reasoning"]
    assert "Did you mean 'twin'" in run(gateway, other, "twinn", status=404)["reasoning"]
    run(gateway, other, "off", status=404)
    assert notes(gateway, "refused") == 0
    logged = gateway.sql("SELECT * FROM gateway_calls WHERE agent = :a ORDER BY seq", a=other.name)
    assert [logged[0][name] for name in ("category", "tool", "outcome")] == [
        "run",
        "handyman",
        "not_permitted",
    ]
    assert run(gateway, None, "open")["reasoning"] == "Done for None."
    run(gateway, None, "open", status=429)


def test_a_refusal_still_has_the_four_fields(gateway, run_caller):
    key = {"X-Agent-Key": run_caller.key}
    four_fields(gateway.http.post("/run", content="{", headers=key), 422)
    four_fields(
        gateway.http.post("/run/", json=body_for("open"), headers={"X-Agent-Key": "x"}), 401
    )
    four_fields(gateway.http.post("/run", headers={"Origin": "https://example.com"}), 403)
    four_fields(gateway.http.put("/run"), 405)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([], "agent_name"),
        ({"agent_name": "handyman"}, "agent_name"),
        ({"context": {"agent_name": "handyman", "triggered_by": 5}}, "triggered_by"),
        (body_for("handyman", ["x"]), "payload"),
        (body_for("handyman", {"how": 5}), "'how' got an integer"),
        (body_for("handyman", dry_run="yes"), "true or false"),
        (body_for("handyman", dryRun=True), "Did you mean 'dry_run'"),
    ],
)
def test_a_bad_request_names_its_error(gateway, run_caller, body, words):
    assert words in post_run(gateway, run_caller, body, status=422)["reasoning"]


_ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
_CONTEXT = st.fixed_dictionaries(
    {"agent_name": st.just("ceo_agent") | _ANY},
    optional={"triggered_by": st.text() | _ANY, "payload": _ANY},
)


@settings(max_examples=60)
@given(st.fixed_dictionaries({"context": _CONTEXT}, optional={"dry_run": _ANY}) | _ANY)
def test_malformed_bodies_do_not_crash_the_route(gateway, run_caller, body):
    response = gateway.http.post("/run", json=body, headers={"X-Agent-Key": run_caller.key})
    assert response.status_code in (200, 404, 422)
    assert four_fields(response, response.status_code)["success"] is (response.status_code == 200)


def test_agents_are_not_an_mcp_category(gateway, run_caller):
    params = {"name": "handyman", "arguments": body_for("handyman")}
    assert gateway.rpc("run", "tools/call", params, key=run_caller.key).status_code == 404
    assert gateway.http.get("/mcp/run").status_code == 404
    plain = gateway.http.post(
        "/mcp/run/tools/call", json=params, headers={"X-Agent-Key": run_caller.key}
    )
    assert plain.status_code == 404
    assert "run" not in [one["name"] for one in gateway.http.get("/mcp").json()["categories"]]
    nested = run(gateway, run_caller, "handyman", {"do": ["run/open", body_for("open")]})
    assert "Unknown MCP category" in nested["reasoning"]


def test_a_grant_for_an_agent_is_checked_like_any_other(gateway):
    made = gateway.cli("agent", "create", "x", "--allow", "run/twin", "--allow", "run/ceo_agnt")
    assert made["warnings"] == ["run/ceo_agnt matches no tool. Did you mean 'ceo_agent'?"]


def test_tools_are_called_under_the_agents_own_grants(gateway, run_caller):
    greeted = run(
        gateway, gateway.agent("run/handyman"), "handyman", {"do": ["workshop/greet", {}]}
    )
    assert greeted["result"] == {"got": "Hello, run:handyman (en)"}
    job = {"do": ["events/close_proposal", {"proposal_id": 1}]}
    assert "not permitted" in run(gateway, run_caller, "handyman", job)["reasoning"]


def test_an_agent_of_the_same_name_is_untouched_and_grant_changes_persist(gateway, run_caller):
    gateway.agent("events", name="twin")
    assert run(gateway, run_caller, "twin", note("twin"))["decision"] == "acted"
    for name, pattern in {"twin": "events", "run:twin": "workshop"}.items():
        details = gateway.with_database(lambda db, name=name: show_agent(db, name))
        assert [grant.pattern for grant in details.grants] == [pattern]
    gateway.with_database(lambda db: remove_grants(db, "run:twin", "workshop", actor="test"))
    gateway.restart()
    assert "not permitted" in run(gateway, run_caller, "twin", note("twin"))["reasoning"]
    gateway.with_database(lambda db: set_enabled(db, "run:twin", False, actor="test"))
    assert "disabled" in run(gateway, run_caller, "twin", status=403)["reasoning"]
    assert notes(gateway, "twin") == 1


def test_evaluating_can_read_but_not_write(gateway, run_caller):
    read = run(gateway, run_caller, "handyman", {"look": ["workshop/echo", {"text": "hi"}]})
    assert (read["decision"], read["result"]) == ("skipped", {"got": "hi"})
    wrote = run(gateway, run_caller, "handyman", {"look": note("early")["do"]})
    assert "only read-only tools" in wrote["reasoning"]
    late = run(gateway, run_caller, "handyman", note("early") | {"how": "late"})
    assert "had ended" in late["reasoning"]
    assert notes(gateway, "early") == 0


def test_a_dry_run_only_evaluates(gateway, run_caller):
    inside = body_for("handyman", note("dry"))
    inside["context"]["dry_run"] = True
    for body in (body_for("handyman", note("dry"), dry_run=True), inside):
        answer = post_run(gateway, run_caller, body)
        assert (answer["decision"], answer["would_act"]) == ("skipped", True)
        assert answer["reasoning"] == "Dry run: There is a job."
    assert notes(gateway, "dry") == 0


@pytest.mark.parametrize(
    "how", ["exit", "cancel", "raise", "wrong_type", "unsendable", "undecided"]
)
def test_a_broken_agent_fails_only_its_own_run(gateway, run_caller, how):
    answer = run(gateway, run_caller, "handyman", {"how": how, "password": "hunter22"})
    assert answer["reasoning"] == f"Internal error. The call's id is {answer['run_id']}."
    assert answer["run_id"] in gateway.output
    assert "hunter22" not in gateway.output


def test_a_slow_agent_and_a_failed_tool_fail_the_run(gateway, run_caller):
    assert (
        run(gateway, run_caller, "hasty", {"until": str(gateway.folder / "never")})["code"]
        == "timeout"
    )
    failed = run(
        gateway, run_caller, "handyman", {"do": ["workshop/note", {"text": "", "then": "fail"}]}
    )
    assert failed["reasoning"] == "workshop/note failed: Changed my mind."


def test_the_example_agent_plans_one_meeting(gateway, run_caller):
    example = read_settings(ROOT / "examples/custom-agent/gateway.toml")
    assert (example.file.parent / example.agents["meeting_planner"].path).is_file()
    assert run(gateway, run_caller, "meeting_planner", {"threshold": 1})["decision"] == "skipped"
    gateway.call(
        "events", "create_proposal", {"title": "Tea", "description": ""}, key=run_caller.key
    )
    first, second = (
        run(gateway, run_caller, "meeting_planner", {"threshold": 1}) for _ in range(2)
    )
    assert (first["decision"], second["decision"]) == ("acted", "skipped")
    assert first["result"] == second["result"]
    event = gateway.call("events", "get_event", first["result"])["structuredContent"]["result"]
    assert event["created_by"] == "run:meeting_planner"


SOUND = "version = description = ''\n async def evaluate(s): ...\n async def execute(s): ..."


@pytest.mark.parametrize(
    ("section", "members", "words"),
    [
        ("[agents.ceo_agnt]", "", "Did you mean 'ceo_agent'"),
        ("[agents.a]\nuri = 'x'\nheaders = {}", "", "Did you mean 'url'"),
        ("[agents.a]\nurl = 'ftp://hunter22'", "", "agents.a.url"),
        ("[agents.a]\nurl = 'http://localhost'\npath = 'a.py'", "", "only one of"),
        ("[agents.a]\npath = 'a.py'\nheaders = {}", "", "only for an agent with a url"),
        ('[agents.a]\nurl = "http://localhost"\nheaders = {A = "hunter22\\nb"}', "", "one line"),
        ("[agents.'a/b']\nurl = 'http://localhost'", "", "name"),
        ("[agents.a]\nmodule = 'json'", "", "one subclass of Agent"),
        ("[agents.a]\npath = 'a.py'", "pass", "needs a version"),
        ("[agents.a]\npath = 'a.py'", SOUND.replace("async def ex", "def ex"), "async def execute"),
        ("[agents.a]\npath = 'a.py'", f"{SOUND}\n inputs = dict", "pydantic models"),
        ("[agents.a]\npath = 'a.py'", f"{SOUND}\n grants = 'events'", "list of patterns"),
        ("[agents.a]\npath = 'a.py'", f"{SOUND}\n grants = ['a b']", "not a pattern"),
    ],
)
def test_a_mistake_in_an_agent_stops_start_up(gateway, tmp_path, section, members, words):
    (tmp_path / "a.py").write_text(f"from gateway import Agent\nclass B(Agent):\n {members}")
    (file := tmp_path / "gateway.toml").write_text(section)

    async def load(database):
        Catalog(read_settings(file), SharedState(database))

    with pytest.raises(OperatorError, match=words) as raised:
        gateway.with_database(load)
    assert str(raised.value).startswith(f"{file}: agents.")
    assert "hunter22" not in str(raised.value)
