"""What the tools return. Amounts are decimal strings: a JSON number would lose their digits."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from categories.blockchain import erc20, wire
from categories.blockchain.fields import checksummed

ETHER_DECIMALS = 18
_MAX_DATA_BYTES = 512
_MAX_LOGS = 50


@dataclass(frozen=True, slots=True)
class Chain:
    chain_id: int
    block_number: int | None
    block_time: datetime
    gas_price_wei: str
    base_fee_wei: str | None


@dataclass(frozen=True, slots=True)
class Balance:
    address: str
    block: int | str
    balance_wei: str
    balance_ether: str


@dataclass(frozen=True, slots=True)
class Erc20Balance:
    contract: str
    address: str
    block: int | str
    symbol: str | None
    decimals: int | None
    balance_units: str
    balance: str | None


@dataclass(frozen=True, slots=True)
class Block:
    number: int | None
    hash: str | None
    parent_hash: str
    time: datetime
    miner: str | None
    gas_used: int
    gas_limit: int
    base_fee_wei: str | None
    transaction_count: int
    transactions: list[str]


@dataclass(frozen=True, slots=True)
class Transfer:
    sender: str
    recipient: str
    amount_units: str


@dataclass(frozen=True, slots=True)
class Log:
    contract: str
    topics: list[str]
    data: str
    data_bytes: int
    erc20_transfer: Transfer | None


@dataclass(frozen=True, slots=True)
class Receipt:
    block_number: int
    block_hash: str
    gas_used: int
    fee_wei: str | None
    fee_ether: str | None
    created_contract: str | None
    log_count: int
    logs: list[Log]


@dataclass(frozen=True, slots=True)
class Transaction:
    hash: str
    status: Literal["pending", "success", "failed", "mined"]
    sender: str
    recipient: str | None
    value_wei: str
    value_ether: str
    nonce: int | None
    gas_limit: int
    input: str
    input_bytes: int
    receipt: Receipt | None


def decimal_text(units: int, decimals: int) -> str:
    whole, fraction = divmod(units, 10**decimals)
    return f"{whole}.{fraction:0{decimals}}".rstrip("0") if fraction else str(whole)


def chain(chain_id: int, latest: wire.Block, gas_price: int) -> Chain:
    time = datetime.fromtimestamp(latest.timestamp, UTC)
    return Chain(chain_id, latest.number, time, str(gas_price), _text(latest.base_fee_per_gas))


def block(sent: wire.Block, listed: slice) -> Block:
    return Block(
        number=sent.number,
        hash=sent.hash,
        parent_hash=sent.parent_hash,
        time=datetime.fromtimestamp(sent.timestamp, UTC),
        miner=sent.miner,
        gas_used=sent.gas_used,
        gas_limit=sent.gas_limit,
        base_fee_wei=_text(sent.base_fee_per_gas),
        transaction_count=len(sent.transactions),
        transactions=sent.transactions[listed],
    )


def transaction(hash: str, sent: wire.Transaction, receipt: wire.Receipt | None) -> Transaction:
    return Transaction(
        hash=hash,
        status=_status(receipt),
        sender=sent.sender,
        recipient=sent.to,
        value_wei=str(sent.value),
        value_ether=decimal_text(sent.value, ETHER_DECIMALS),
        nonce=sent.nonce,
        gas_limit=sent.gas,
        input=_shortened(sent.input),
        input_bytes=len(sent.input),
        receipt=None if receipt is None else _receipt(receipt, sent),
    )


def _status(receipt: wire.Receipt | None) -> Literal["pending", "success", "failed", "mined"]:
    if receipt is None:
        return "pending"
    return "mined" if receipt.status is None else "success" if receipt.status else "failed"


def _receipt(sent: wire.Receipt, of: wire.Transaction) -> Receipt:
    price = of.gas_price if sent.effective_gas_price is None else sent.effective_gas_price
    other_fees = (sent.blob_gas_used or 0) * (sent.blob_gas_price or 0) + (sent.l1_fee or 0)
    fee = None if price is None else sent.gas_used * price + other_fees
    return Receipt(
        block_number=sent.block_number,
        block_hash=sent.block_hash,
        gas_used=sent.gas_used,
        fee_wei=_text(fee),
        fee_ether=None if fee is None else decimal_text(fee, ETHER_DECIMALS),
        # A node names the address even when the creation failed.
        created_contract=None if sent.status == 0 else sent.contract_address,
        log_count=len(sent.logs),
        logs=[_log(log) for log in sent.logs[:_MAX_LOGS]],
    )


def _log(sent: wire.Log) -> Log:
    moved = erc20.transfer_in(sent)
    transfer = None if moved is None else Transfer(moved[0], moved[1], str(moved[2]))
    return Log(
        checksummed(sent.address), sent.topics, _shortened(sent.data), len(sent.data), transfer
    )


def _shortened(data: bytes) -> str:
    return "0x" + data[:_MAX_DATA_BYTES].hex()


def _text(amount: int | None) -> str | None:
    return None if amount is None else str(amount)
