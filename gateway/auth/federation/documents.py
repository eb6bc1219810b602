"""Reading a provider's JSON documents: its metadata, keys, tokens and userinfo."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from gateway import jsontext
from gateway.config.text import decode_text
from gateway.http_client import HttpClient, HttpError
from gateway.jsontext import JsonObject

TIMEOUT_SECONDS = 5
_MAX_BYTES = 1024 * 1024
_MAX_NESTING = 32


class ProviderError(Exception):
    """A provider's document could not be had. The message is for the operator."""


class ProviderRefused(ProviderError):
    """A provider answered with an error status, and perhaps with an OAuth error code."""

    def __init__(self, label: str, status: int, content: bytes) -> None:
        self.status = status
        self.code: str | None = None
        with suppress(ProviderError):
            self.code = error_code(_parse(content, label).get("error"))
        named = f" and the error {self.code}" if self.code else ""
        super().__init__(f"{label} answered with status {status}{named}")


def error_code(value: object) -> str | None:
    """Return an OAuth error code that is safe to log. A description might quote a token."""
    return value if isinstance(value, str) and re.fullmatch("[a-z_]{1,40}", value) else None


async def fetch_document(
    url: str, label: str, *, authorization: str | None = None, form: Mapping[str, str] = {}
) -> JsonObject:
    """Return the JSON object at a URL, or the one that answers a posted form.

    Errors call it `label`, since a URL may hold a secret.
    """
    headers = {"Accept": "application/json"}
    if authorization:
        headers["Authorization"] = authorization
    if form:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    method, body = "POST" if form else "GET", urlencode(form).encode()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), HttpClient(url) as client:
            with await client.request(method, headers, body) as response:
                content = await response.read(_MAX_BYTES)
                if response.status != 200:
                    raise ProviderRefused(label, response.status, content)
                return _parse(content, label)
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
