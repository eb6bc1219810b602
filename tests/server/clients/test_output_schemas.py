"""The TypeScript clients accept every built-in tool's results and errors.

They throw when `structuredContent` breaks the tool's `outputSchema`, formats included.
"""

import pytest

from tests.support import ROOT, UNLIMITED
from tests.support.ethereum import running_anvil

MEETING = {"title": "Review", "date": "tomorrow", "time": "14h", "duration_minutes": 60}
ENDED, OPEN = 1, 2  # proposals
ACCOUNT = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"

WRONG_SCHEMA = """
from typing import Annotated
from pydantic import WithJsonSchema
from gateway import Category

category = Category("mismatch", public=True)

@category.tool
def wrong_format() -> Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]:
    return "noon"
"""


def calls_that_succeed(deployment):
    """For each category, at least one call of every tool, in an order that can be repeated."""
    return {
        "office": [
            ("echo", {"text": "olá"}),
            ("add", {"a": 0.1, "b": 2}),
            ("calculate", {"expression": "1/3"}),
            ("calculate", {"expression": "1e300 + 1"}),
            ("get_business_hours", {}),
            ("calendar_create_event", MEETING),
            ("calendar_create_event", MEETING | {"attendees": ["Ana"]}),
            ("calendar_list_events", {}),
            ("calendar_list_events", {"date": "tomorrow"}),
            ("calendar_check_availability", {"date": "tomorrow", "duration_minutes": 30}),
            ("calendar_delete_event", {"event_id": "evt_1"}),
        ],
        "events": [
            ("create_event", {"title": "Fair", "starts_at": "2099-03-04T18:30"}),
            ("rsvp_event", {"event_id": 1}),
            ("get_event", {"event_id": 1}),
            ("list_events", {}),
            ("create_proposal", {"title": "Paint", "description": "In blue."}),
            ("vote_on_proposal", {"proposal_id": OPEN, "choice": "for"}),
            ("close_proposal", {"proposal_id": ENDED}),
            ("get_proposal", {"proposal_id": ENDED}),
            ("list_proposals", {}),
        ],
        "context": [
            ("add_document", {"source": "keys", "text": "# Keys\nRotate them often."}),
            ("search_context", {"query": "rotate"}),
            ("read_document", {"source": "keys"}),
            ("list_documents", {}),
            ("delete_document", {"source": "keys"}),
        ],
        "blockchain": [
            ("get_chain_info", {}),
            ("get_balance", {"address": ACCOUNT}),
            ("get_erc20_balance", {"contract": deployment["contractAddress"], "address": ACCOUNT}),
            ("get_block", {}),
            ("get_transaction", {"hash": deployment["transactionHash"]}),
        ],
        "analytics": [
            ("get_usage", {}),
            ("get_top_tools", {}),
            ("get_agent_activity", {}),
            ("get_errors", {}),
            ("get_latency", {}),
        ],
    }


CALLS_THAT_FAIL = {
    "office": ("calculate", {"expression": "1/0"}),
    "events": ("get_event", {"event_id": 404}),
    "context": ("read_document", {"source": "nowhere"}),
    "blockchain": ("get_transaction", {"hash": "0x" + "1" * 64}),
    "analytics": ("get_usage", {"period": "never"}),
}
CLIENTS = pytest.mark.parametrize("package", ["sdk", "client"])


@pytest.fixture(scope="module")
def anvil(node_modules, tmp_path_factory):
    with running_anvil(node_modules, tmp_path_factory.mktemp("anvil")) as running:
        yield running


@pytest.fixture(scope="module")
def calls(anvil):
    coin = (ROOT / "tests" / "fixtures" / "Coin.hex").read_text().strip()
    return calls_that_succeed(anvil.mine(data=f"0x{coin}"))


@pytest.fixture(scope="module")
def gateway(gateways, anvil):
    config = f"""
        [categories.blockchain]
        rpc_url = "{anvil.url}"
        [categories.mismatch]
        path = "mismatch.py"
        listed = false
    """
    gateway = gateways(UNLIMITED + config, start=False)
    (gateway.folder / "mismatch.py").write_text(WRONG_SCHEMA)
    gateway.start()
    for title in ("Ended", "Open"):
        gateway.call("events", "create_proposal", {"title": title, "description": "For tests."})
    gateway.sql("UPDATE gateway_proposals SET voting_ends_at = created_at WHERE id = :id", id=ENDED)
    return gateway


def steps(calls):
    named = (["callTool", {"name": tool, "arguments": arguments}] for tool, arguments in calls)
    return [["listTools"], *named]


def test_every_built_in_tool_is_called_here(gateway, calls):
    served = {
        category["name"]: {
            tool["name"] for tool in gateway.http.get(category["url"]).json()["tools"]
        }
        for category in gateway.http.get("/mcp").json()["categories"]
    }
    assert {name: {tool for tool, _ in made} for name, made in calls.items()} == served
    assert CALLS_THAT_FAIL.keys() == served.keys()


@CLIENTS
@pytest.mark.parametrize("category", CALLS_THAT_FAIL)
def test_results_and_errors_match_their_schemas(
    gateway, calls, typescript_client, package, category
):
    good = calls[category]
    bad = [CALLS_THAT_FAIL[category], *((tool, {"no_such_parameter": 1}) for tool in dict(good))]
    url, key = f"{gateway.url}/mcp/{category}", gateway.agent(category).key
    listed, *answers = typescript_client(url, steps(good + bad), key, package)
    assert all("outputSchema" in tool for tool in listed["tools"])
    assert [answer for answer in answers if "structuredContent" not in answer] == []
    outcomes = [(a["structuredContent"]["tool"], a["structuredContent"]["ok"]) for a in answers]
    assert outcomes == [(tool, True) for tool, _ in good] + [(tool, False) for tool, _ in bad]


@CLIENTS
def test_the_clients_reject_a_result_that_breaks_its_schema(gateway, typescript_client, package):
    _, answer = typescript_client(
        f"{gateway.url}/mcp/mismatch", steps([("wrong_format", {})]), None, package
    )
    assert "date-time" in answer["error"]["message"]
