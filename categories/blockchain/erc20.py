"""The parts of ERC-20 that the tools read: three functions and one event."""

from categories.blockchain import rpc_types
from categories.blockchain.fields import checksummed
from categories.blockchain.node import Node, RpcError

_WORD = 32
_MAX_SYMBOL_LENGTH = 32
# The first four bytes of the Keccak hash of each signature, and the whole hash of the event's.
_BALANCE_OF = "0x70a08231"
_DECIMALS = "0x313ce567"
_SYMBOL = "0x95d89b41"
_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


class Contract:
    """An ERC-20 contract, whose methods return None if it lacks the function."""

    def __init__(self, node: Node, address: str, block: object) -> None:
        self._node = node
        self._address = address
        self._block = block

    async def balance_of(self, owner: str) -> int | None:
        return _number(await self._call(_BALANCE_OF + owner[2:].lower().zfill(2 * _WORD)))

    async def decimals(self) -> int | None:
        decimals = _number(await self._call(_DECIMALS))
        return decimals if decimals is not None and decimals < 256 else None

    async def symbol(self) -> str | None:
        """Return the symbol, kept short and printable because the deployer chose it."""
        returned = await self._call(_SYMBOL)
        if len(returned) > _WORD:  # a string; early tokens return a bytes32 instead
            start = int.from_bytes(returned[:_WORD]) + _WORD
            length = int.from_bytes(returned[start - _WORD : start])
            returned = returned[start : start + length]
        text = returned[: 4 * _MAX_SYMBOL_LENGTH].decode(errors="replace")
        return "".join(filter(str.isprintable, text))[:_MAX_SYMBOL_LENGTH] or None

    async def _call(self, data: str) -> bytes:
        call = {"to": self._address, "data": data}
        try:
            return (await self._node.call(rpc_types.ReturnData, "eth_call", call, self._block)).root
        except RpcError as error:
            if error.reverted:
                return b""
            raise


def decode_transfer(log: rpc_types.Log) -> tuple[str, str, int] | None:
    """Return the sender, recipient and amount. An NFT's Transfer event has one more topic."""
    if len(log.topics) != 3 or log.topics[0] != _TRANSFER or len(log.data) != _WORD:
        return None
    sender, recipient = (checksummed("0x" + topic[-40:]) for topic in log.topics[1:])
    return sender, recipient, int.from_bytes(log.data)


def _number(returned: bytes) -> int | None:
    return int.from_bytes(returned[:_WORD]) if len(returned) >= _WORD else None
