"""The tools' results. Amounts are decimal strings, since a JSON number would lose digits."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from categories.blockchain import erc20, rpc_types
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


def chain(chain_id: int, latest: rpc_types.Block, gas_price: int) -> Chain:
    time = datetime.fromtimestamp(latest.timestamp, UTC)
    return Chain(chain_id, latest.number, time, str(gas_price), _text(latest.base_fee_per_gas))


def block(raw: rpc_types.Block, page: slice) -> Block:
    return Block(
        number=raw.number,
        hash=raw.hash,
        parent_hash=raw.parent_hash,
        time=datetime.fromtimestamp(raw.timestamp, UTC),
        miner=raw.miner,
        gas_used=raw.gas_used,
        gas_limit=raw.gas_limit,
        base_fee_wei=_text(raw.base_fee_per_gas),
        transaction_count=len(raw.transactions),
        transactions=raw.transactions[page],
    )


def transaction(
    hash: str, raw: rpc_types.Transaction, receipt: rpc_types.Receipt | None
) -> Transaction:
    return Transaction(
        hash=hash,
        status=_status(receipt),
        sender=raw.sender,
        recipient=raw.to,
        value_wei=str(raw.value),
        value_ether=decimal_text(raw.value, ETHER_DECIMALS),
        nonce=raw.nonce,
        gas_limit=raw.gas,
        input=_truncated_hex(raw.input),
        input_bytes=len(raw.input),
        receipt=None if receipt is None else _receipt(receipt, raw),
    )


def _status(receipt: rpc_types.Receipt | None) -> Literal["pending", "success", "failed", "mined"]:
    if receipt is None:
        return "pending"
    return "mined" if receipt.status is None else "success" if receipt.status else "failed"


def _receipt(raw: rpc_types.Receipt, transaction: rpc_types.Transaction) -> Receipt:
    price = transaction.gas_price if raw.effective_gas_price is None else raw.effective_gas_price
    other_fees = (raw.blob_gas_used or 0) * (raw.blob_gas_price or 0) + (raw.l1_fee or 0)
    fee = None if price is None else raw.gas_used * price + other_fees
    return Receipt(
        block_number=raw.block_number,
        block_hash=raw.block_hash,
        gas_used=raw.gas_used,
        fee_wei=_text(fee),
        fee_ether=None if fee is None else decimal_text(fee, ETHER_DECIMALS),
        # A node names the address even when the creation failed.
        created_contract=None if raw.status == 0 else raw.contract_address,
        log_count=len(raw.logs),
        logs=[_log(log) for log in raw.logs[:_MAX_LOGS]],
    )


def _log(raw: rpc_types.Log) -> Log:
    decoded = erc20.decode_transfer(raw)
    transfer = None if decoded is None else Transfer(decoded[0], decoded[1], str(decoded[2]))
    return Log(
        checksummed(raw.address), raw.topics, _truncated_hex(raw.data), len(raw.data), transfer
    )


def _truncated_hex(data: bytes) -> str:
    return "0x" + data[:_MAX_DATA_BYTES].hex()


def _text(amount: int | None) -> str | None:
    return None if amount is None else str(amount)
