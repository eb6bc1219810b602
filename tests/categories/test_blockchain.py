import base64
import json
import socket
import threading
from decimal import Decimal

import jsonschema
import pytest

from categories.blockchain.fields import checksummed
from tests.support import ROOT
from tests.support.ethereum import ScriptedNode, running_anvil

SECRET = "s3cr3tInTheUrl"
FIRST_ACCOUNT = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
ADA = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
WEI = 1234_000000000000000001  # more digits than a float holds


@pytest.fixture(scope="module")
def anvil(node_modules, tmp_path_factory):
    with running_anvil(node_modules, tmp_path_factory.mktemp("anvil")) as running:
        yield running


@pytest.fixture(scope="module")
def scripted():
    with ScriptedNode() as node:
        yield node


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def gateway(gateways, anvil, scripted, closed_port):
    scripted_url = f"http://me:{SECRET}@127.0.0.1:{scripted.server_port}/{SECRET}?key={SECRET}"
    others = {
        "scripted": f'rpc_url = "{scripted_url}"',
        "short_timeout": f'rpc_url = "{scripted_url}"\nrpc_timeout = 0.2',
        "down": f'rpc_url = "http://127.0.0.1:{closed_port}/{SECRET}"',
        "unset": "",
    }
    config = f'[categories.blockchain]\nrpc_url = "{anvil.url}"\n'
    for name, keys in others.items():
        config += f'[categories.{name}]\nmodule = "categories.blockchain.tools"\n{keys}\n'
    return gateways(config)


@pytest.fixture(scope="module")
def call(gateway):
    """Call a tool, and check that its answer fits its schema and holds no part of a URL."""
    key = gateway.agent("*").key
    tools = gateway.rpc("blockchain", "tools/list", key=key).json()["result"]["tools"]
    schemas = {
        tool["name"]: jsonschema.Draft202012Validator(tool["outputSchema"]) for tool in tools
    }

    def call(tool, on="blockchain", **arguments):
        result = gateway.call(on, tool, arguments, key=key)
        for private in (SECRET, "127.0.0.1"):
            assert private not in json.dumps(result)
        assert SECRET not in gateway.output
        answer = result["structuredContent"]
        schemas[tool].validate(answer)
        return answer["result"] if answer["ok"] else answer["error"]

    return call


@pytest.fixture(scope="module")
def payment(anvil):
    return anvil.mine(to=ADA, value=hex(WEI))


@pytest.fixture(scope="module")
def coin(anvil):
    return anvil.mine(data="0x" + (ROOT / "tests" / "fixtures" / "Coin.hex").read_text().strip())


def transfer(units):
    return f"0xa9059cbb{int(ADA, 16):064x}{units:064x}"


@pytest.mark.parametrize(
    "address",
    [  # the test cases of EIP-55
        "0x52908400098527886E0F7030069857D2E4169EE7",
        "0x8617E340B3D01FA5F11F306F4090FD50E238070D",
        "0xde709f2102306220921060314715629080e2fb77",
        "0x27b1fdb04752bbc536007a920d24acb045561c26",
        "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed",
        "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359",
        "0xdbF03B407c01E7cD3CBea99509d93f8DDDC8C6FB",
        "0xD1220A0cf47c7B9Be7A2E6BA89F429762e7b9aDb",
    ],
)
def test_an_address_gets_its_eip_55_checksum(address):
    assert checksummed(address.lower()) == address
    assert checksummed("0x" + address[2:].upper()) == address


def test_it_needs_a_grant(gateway):
    answer = gateway.rpc("blockchain", "tools/list", key=gateway.agent("events").key)
    assert answer.json()["error"]["message"] == "Agent not permitted for MCP category: blockchain"


def test_chain_info(anvil, call, payment):
    chain = call("get_chain_info")
    assert (chain["chain_id"], chain["block_number"]) == (
        31337,
        int(anvil.ask("eth_blockNumber"), 16),
    )
    assert chain["gas_price_wei"] == str(int(anvil.ask("eth_gasPrice"), 16))


def test_a_balance_is_exact_at_any_block(call, payment):
    assert call("get_balance", address=ADA.lower()) == {
        "address": ADA,
        "block": "latest",
        "balance_wei": str(WEI),
        "balance_ether": "1234.000000000000000001",
    }
    number = int(payment["blockNumber"], 16)
    for block in (number, str(number), hex(number), payment["blockHash"]):
        assert call("get_balance", address=ADA, block=block)["balance_wei"] == str(WEI)
    assert call("get_balance", address=ADA, block=number - 1)["balance_ether"] == "0"
    assert call("get_balance", address=FIRST_ACCOUNT, block="earliest")["balance_ether"] == "10000"


def test_a_transfer_and_its_fee(call, payment):
    sent = call("get_transaction", hash=payment["transactionHash"])
    assert (sent["status"], sent["sender"], sent["recipient"]) == ("success", FIRST_ACCOUNT, ADA)
    assert (sent["value_wei"], sent["input"]) == (str(WEI), "0x")
    receipt = sent["receipt"]
    before, after = (
        int(call("get_balance", address=FIRST_ACCOUNT, block=block)["balance_wei"])
        for block in (receipt["block_number"] - 1, receipt["block_number"])
    )
    assert int(receipt["fee_wei"]) == before - after - WEI == Decimal(receipt["fee_ether"]) * 10**18


def test_a_deployed_token(anvil, call, coin):
    creation = call("get_transaction", hash=coin["transactionHash"])
    contract = creation["receipt"]["created_contract"]
    assert (contract.lower(), creation["recipient"]) == (coin["contractAddress"], None)
    assert creation["input_bytes"] > len(bytes.fromhex(creation["input"][2:])) == 512

    moved = anvil.mine(to=contract, data=transfer(1_050_000))
    held = call("get_erc20_balance", contract=contract, address=ADA)
    assert (held["symbol"], held["decimals"], held["balance"]) == ("COIN", 6, "1.05")
    rest = call("get_erc20_balance", contract=contract, address=FIRST_ACCOUNT)
    assert rest["balance_units"] == rest["balance"].replace(".", "") == str(2**256 - 1 - 1_050_000)
    earlier = call("get_erc20_balance", contract=contract, address=ADA, block=coin["blockHash"])
    assert earlier["balance"] == "0"

    [log] = call("get_transaction", hash=moved["transactionHash"])["receipt"]["logs"]
    expected = {"sender": FIRST_ACCOUNT, "recipient": ADA, "amount_units": "1050000"}
    assert (log["contract"], log["erc20_transfer"]) == (contract, expected)


def test_a_transaction_is_pending_and_then_fails(anvil, call, coin):
    sent = anvil.send(to=coin["contractAddress"], data=transfer(1), value="0x1")
    pending = call("get_transaction", hash=sent)
    assert (pending["status"], pending["receipt"]) == ("pending", None)
    assert call("get_block", block="pending")["transactions"] == [sent]
    anvil.ask("evm_mine")
    assert call("get_transaction", hash=sent)["status"] == "failed"


def test_a_block_lists_a_page_of_its_transactions(anvil, call):
    sent = [anvil.send(to=FIRST_ACCOUNT) for _ in range(3)]
    anvil.ask("evm_mine")
    block = call("get_block")
    assert (block["transactions"], block["gas_used"]) == (sent, 3 * 21000)
    assert call("get_block", block=block["number"]) == block
    page = call("get_block", block=block["hash"], limit=1, offset=1)
    assert (page["transaction_count"], page["transactions"]) == (3, sent[1:2])


def test_what_does_not_exist(anvil, call):
    always_reverts = "0x" + "11" * 20
    anvil.ask("anvil_setCode", always_reverts, "0x5f5ffd")
    for error, words in [
        (call("get_block", block=10**9), "no block 1000000000"),
        (call("get_transaction", hash="0x" + "0" * 64), "no transaction"),
        (call("get_balance", address=ADA, block=10**9), "may not exist yet"),
        (call("get_erc20_balance", contract=ADA, address=ADA), "no ERC-20 contract"),
        (call("get_erc20_balance", contract=always_reverts, address=ADA), "no ERC-20 contract"),
    ]:
        assert error["code"] == "tool_error"
        assert words in error["message"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("get_balance", {"address": ADA[:-1] + "e"}, "checksum"),
        ("get_balance", {"address": ADA[:-1]}, "40 hexadecimal"),
        ("get_balance", {"address": "ada.eth"}, "ENS"),
        ("get_transaction", {"hash": ADA}, "64 hexadecimal"),
        ("get_block", {"block": -1}, "number from 0"),
        ("get_block", {"block": "newest"}, "latest"),
        ("get_block", {"block": "9" * 5000}, "number from 0"),
        ("get_block", {"block": True}, "boolean"),
    ],
)
def test_bad_arguments_say_what_to_fix(call, tool, arguments, words):
    error = call(tool, on="unset", **arguments)
    assert error["code"] == "invalid_arguments"
    assert words in error["message"]


@pytest.mark.parametrize(("on", "words"), [("unset", "No Ethereum node"), ("down", "be reached")])
def test_with_no_node_it_says_what_to_set(call, on, words):
    error = call("get_chain_info", on=on)
    assert error["code"] == "tool_unavailable"
    assert words in error["message"]
    assert "rpc_url" in error["message"]


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ((401, SECRET), "tool_unavailable", "credentials"),
        ((307, ""), "tool_unavailable", "redirect"),
        ((429, ""), "tool_unavailable", "limiting"),
        ((200, {"error": {"code": -32005}}), "tool_unavailable", "limiting"),
        ((500, {"result": "0x1"}), "tool_unavailable", "HTTP 500"),
        ((400, {"error": {"code": -32000, "message": SECRET}}), "tool_error", "-32000"),
        ((200, f"<html>{SECRET}".encode()), "tool_unavailable", "no sense"),
        ((200, b"[" * 100_000), "tool_unavailable", "no sense"),
        ((200, {"result": SECRET}), "tool_unavailable", "no sense"),
        ((200, {"result": None}), "tool_unavailable", "no sense"),
        ((200, {"result": "0x" + "f" * 9000}), "tool_unavailable", "no sense"),
        ((200, b" " * 9 * 2**20), "tool_error", "larger than 8 MiB"),
        (None, "tool_unavailable", "be reached"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failing_node(scripted, call, answer, code, words):
    scripted.script = lambda request: answer
    error = call("get_balance", on="scripted", address=ADA)
    assert error["code"] == code
    assert words in error["message"]
    path, headers = scripted.requests[-1]
    assert path == f"/{SECRET}?key={SECRET}"
    assert base64.b64decode(headers["authorization"].split()[1]).decode() == f"me:{SECRET}"


def test_a_node_that_hangs(scripted, call):
    released = threading.Event()
    scripted.script = lambda request: released.wait() and None
    error = call("get_balance", on="short_timeout", address=ADA)
    released.set()
    assert error["code"] == "tool_unavailable"
    assert "did not answer in 0.2 s" in error["message"]


@pytest.mark.parametrize(
    ("returned", "symbol"),
    [
        (b"OLD".ljust(32, b"\0"), "OLD"),
        ((32).to_bytes(32) + (900).to_bytes(32) + b"A\n" * 450, "A" * 32),
        (b"\xff" * 96, None),
    ],
    ids=["bytes32", "long", "garbage"],
)
def test_a_nonstandard_token(scripted, call, returned, symbol):
    answers = {
        "0x70a08231": {"result": f"0x{7:064x}"},
        "0x313ce567": {"error": {"code": -32000, "message": "execution reverted"}},
        "0x95d89b41": {"result": "0x" + returned.hex()},
    }
    scripted.script = lambda request: (200, answers[request["params"][0]["data"][:10]])
    held = call("get_erc20_balance", on="scripted", contract=ADA, address=ADA)
    assert (held["balance_units"], held["balance"], held["symbol"]) == ("7", None, symbol)


def test_a_bad_url_stops_start_up_and_is_not_repeated(new_gateway):
    config = f'[categories.blockchain]\nrpc_url = "http://127.0.0.1:{SECRET}"'
    done = new_gateway(config, start=False).run("serve", "--port", "0")
    assert done.returncode != 0
    assert "categories.blockchain.rpc_url: should be an http" in done.stderr
    assert SECRET not in done.stdout + done.stderr


def test_connections_are_closed_when_the_gateway_stops(gateway, call):
    call("get_chain_info")
    assert gateway.stop() == 0
    assert "Unclosed" not in gateway.output
