"""The results that a node sends. Fields that vary between chains are ignored or optional."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, RootModel
from pydantic.alias_generators import to_camel

from categories.blockchain.fields import Hash, checksummed


def _quantity(text: object) -> int:
    if not (isinstance(text, str) and text.startswith("0x") and len(text) <= 66):
        raise ValueError("not a quantity")
    return int(text, 16)


def _data(text: object) -> bytes:
    if not (isinstance(text, str) and text.startswith("0x")):
        raise ValueError("not data")
    return bytes.fromhex(text[2:])


Quantity = Annotated[int, BeforeValidator(_quantity)]
Data = Annotated[bytes, BeforeValidator(_data)]
Address = Annotated[str, Field(pattern="^0x[0-9a-fA-F]{40}$"), AfterValidator(checksummed)]


class Number(RootModel[Quantity]):
    """A result that is one integer."""

    model_config = ConfigDict(defer_build=True)


class ReturnData(RootModel[Data]):
    """The bytes that a contract returns to `eth_call`."""

    model_config = ConfigDict(defer_build=True)


class RpcModel(BaseModel):
    """The base of results whose fields are in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Block(RpcModel):
    """A block, with the hashes of its transactions."""

    # A pending block has no hash and no miner yet, and on some nodes no number.
    number: Quantity | None = None
    hash: Hash | None = None
    miner: Address | None = None
    parent_hash: Hash
    timestamp: Annotated[Quantity, Field(lt=2**37)]
    gas_used: Quantity
    gas_limit: Quantity
    base_fee_per_gas: Quantity | None = None
    transactions: list[Hash] = []


class Transaction(RpcModel):
    """A pending or mined transaction."""

    sender: Address = Field(alias="from")
    to: Address | None = None
    value: Quantity = 0
    nonce: Quantity | None = None
    gas: Quantity
    gas_price: Quantity | None = None
    input: Data = b""


class Log(RpcModel):
    """An event that a contract emitted."""

    address: Annotated[str, Field(pattern="^0x[0-9a-fA-F]{40}$")]
    topics: Annotated[list[Hash], Field(max_length=4)]
    data: Data


class Receipt(RpcModel):
    """The outcome of a mined transaction."""

    block_number: Quantity
    block_hash: Hash
    status: Quantity | None = None  # not before the Byzantium upgrade
    gas_used: Quantity
    effective_gas_price: Quantity | None = None
    blob_gas_used: Quantity | None = None
    blob_gas_price: Quantity | None = None
    l1_fee: Quantity | None = Field(default=None, alias="l1Fee")
    contract_address: Address | None = None
    logs: list[Log]
