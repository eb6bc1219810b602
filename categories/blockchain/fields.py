"""The argument types for addresses, hashes and blocks, which validate and normalize."""

import re
from typing import Annotated

from pydantic import AfterValidator

_TAGS = ("latest", "safe", "finalized", "pending", "earliest")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_HASH = re.compile(r"0x[0-9a-f]{64}")
_NUMBER = re.compile(r"[0-9]{1,18}|0x[0-9a-f]{1,15}")


def checksummed(address: str) -> str:
    """Return the address in the mixed case of EIP-55."""
    from eth_hash.auto import keccak  # imported late, for a short start-up

    digits = address[2:].lower()
    nibbles = keccak(digits.encode()).hex()[: len(digits)]
    return "0x" + "".join(
        digit.upper() if int(nibble, 16) >= 8 else digit
        for digit, nibble in zip(digits, nibbles, strict=True)
    )


def is_hash(block: int | str) -> bool:
    return isinstance(block, str) and _HASH.fullmatch(block) is not None


def _address(text: str) -> str:
    text = text.strip()
    if not _ADDRESS.fullmatch(text):
        raise ValueError("an address is 0x and 40 hexadecimal digits (ENS names are not looked up)")
    address, digits = checksummed(text), text[2:]
    # The right case is not suggested: it would make a mistyped address look valid.
    if digits not in (digits.lower(), digits.upper(), address[2:]):
        raise ValueError("its EIP-55 checksum is wrong, so it was probably mistyped")
    return address


def _hash(text: str) -> str:
    text = text.strip().lower()
    if not is_hash(text):
        raise ValueError("a hash is 0x and 64 hexadecimal digits")
    return text


def _block(block: int | str) -> int | str:
    text = str(block).strip().lower()
    if _NUMBER.fullmatch(text):
        return int(text, 16 if text.startswith("0x") else 10)
    if text in _TAGS or is_hash(text):
        return text
    raise ValueError(f"a block is a number from 0, a block's hash, or one of {', '.join(_TAGS)}")


Address = Annotated[str, AfterValidator(_address)]
Hash = Annotated[str, AfterValidator(_hash)]
BlockId = Annotated[int | str, AfterValidator(_block)]
