"""Reading a provider's JSON documents: its metadata and its keys."""

import asyncio
from pathlib import Path

from gateway import jsontext
from gateway.config.text import decode_text
from gateway.http_client import HttpClient, HttpError
from gateway.jsontext import JsonObject

TIMEOUT_SECONDS = 5
_MAX_BYTES = 1024 * 1024
_MAX_NESTING = 32


class ProviderError(Exception):
    """A provider's document could not be had. The message is for the operator."""


async def fetch_document(url: str, label: str) -> JsonObject:
    """Return the JSON object at a URL. Errors call it `label`, since a URL may hold a secret."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), HttpClient(url) as client:
            with await client.request("GET", {"Accept": "application/json"}) as response:
                if response.status != 200:
                    raise ProviderError(f"{label} answered with status {response.status}")
                return _parse(await response.read(_MAX_BYTES), label)
    except HttpError as error:
        raise ProviderError(f"{label} {error}") from None
    except TimeoutError:
        raise ProviderError(f"{label} did not answer in {TIMEOUT_SECONDS} s") from None


def read_document(file: Path) -> JsonObject:
    try:
        return _parse(file.read_bytes(), str(file))
    except OSError as error:
        raise ProviderError(f"{file} cannot be read: {error.strerror}") from None


def _parse(content: bytes, label: str) -> JsonObject:
    try:
        document = jsontext.decode(decode_text(content)[0], _MAX_NESTING)
    except (UnicodeError, jsontext.NotJson):
        document = None
    if not isinstance(document, dict):
        raise ProviderError(f"{label} holds no JSON object")
    return document
