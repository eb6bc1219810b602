"""The five tools. None of them can sign or send anything."""

from asyncio import gather
from typing import Annotated

from pydantic import Field

from categories.blockchain import erc20, rpc_types, views
from categories.blockchain.fields import Address, BlockId, Hash, is_hash
from categories.blockchain.node import Node
from categories.blockchain.settings import Settings
from gateway import Category, ToolError

category = Category(
    "blockchain",
    "Read balances, blocks and transactions from an Ethereum-compatible chain.",
    settings=Settings,
    resource=Node,
)

BlockArgument = Annotated[
    BlockId,
    Field(description="A block's number or hash, or latest, safe, finalized, pending or earliest."),
]


@category.tool(read_only=True)
async def get_chain_info(node: Node) -> views.Chain:
    """Get the chain's id, its latest block and the price of gas."""
    chain_id, latest, gas_price = await gather(
        node.call(rpc_types.Number, "eth_chainId"),
        node.call(rpc_types.Block, "eth_getBlockByNumber", "latest", False),
        node.call(rpc_types.Number, "eth_gasPrice"),
    )
    return views.chain(chain_id.root, latest, gas_price.root)


@category.tool(read_only=True)
async def get_balance(
    node: Node, address: Address, block: BlockArgument = "latest"
) -> views.Balance:
    """Get how much ether, or the chain's own coin, an account holds.

    Args:
        address: The account: 0x and 40 hexadecimal digits.
    """
    wei = (
        await node.call(rpc_types.Number, "eth_getBalance", address, _block_parameter(block))
    ).root
    return views.Balance(address, block, str(wei), views.decimal_text(wei, views.ETHER_DECIMALS))


@category.tool(read_only=True)
async def get_erc20_balance(
    node: Node, contract: Address, address: Address, block: BlockArgument = "latest"
) -> views.Erc20Balance:
    """Get how much of an ERC-20 token an account holds. Any contract can claim any symbol.

    Args:
        contract: The address of the token's contract.
        address: The account: 0x and 40 hexadecimal digits.
    """
    token = erc20.Contract(node, contract, _block_parameter(block))
    units, decimals, symbol = await gather(
        token.balance_of(address), token.decimals(), token.symbol()
    )
    if units is None:
        raise ToolError(f"There is no ERC-20 contract at {contract} in the block {block}.")
    balance = None if decimals is None else views.decimal_text(units, decimals)
    return views.Erc20Balance(contract, address, block, symbol, decimals, str(units), balance)


@category.tool(read_only=True)
async def get_block(
    node: Node,
    block: BlockArgument = "latest",
    limit: Annotated[int, Field(ge=0, le=1000)] = 20,
    offset: Annotated[int, Field(ge=0)] = 0,
) -> views.Block:
    """Get a block, with the hashes of its transactions.

    Args:
        limit: How many transactions to list.
        offset: How many to skip first.
    """
    method = "eth_getBlockByHash" if is_hash(block) else "eth_getBlockByNumber"
    found = await node.call_optional(rpc_types.Block, method, _encode_block(block), False)
    if found is None:
        raise ToolError(f"The node knows no block {block}.")
    return views.block(found, slice(offset, offset + limit))


@category.tool(read_only=True)
async def get_transaction(node: Node, hash: Hash) -> views.Transaction:
    """Get a transaction and, once it is mined, its receipt: outcome, fee, logs and token transfers.

    Args:
        hash: The transaction's hash: 0x and 64 hexadecimal digits.
    """
    found, receipt = await gather(
        node.call_optional(rpc_types.Transaction, "eth_getTransactionByHash", hash),
        node.call_optional(rpc_types.Receipt, "eth_getTransactionReceipt", hash),
    )
    if found is None:
        raise ToolError(f"The node knows no transaction {hash}.")
    return views.transaction(hash, found, receipt)


def _encode_block(block: int | str) -> str:
    return hex(block) if isinstance(block, int) else block


def _block_parameter(block: int | str) -> object:
    return {"blockHash": block} if is_hash(block) else _encode_block(block)
