"""The JSON-RPC client of the node.

The node's URL often holds a secret, which the node may repeat in any error. So no error text of
the node's is passed on.
"""

import asyncio
import json
from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from categories.blockchain.settings import Settings
from gateway import HttpClient, HttpError, ToolError

T = TypeVar("T")

_MAX_MEBIBYTES = 8
_MAX_CONNECTIONS = 20
_OVER_A_LIMIT = (429, -32005)
_SETTING = "rpc_url under [categories.blockchain] in gateway.toml"


class Rejected(ToolError):
    """The node understood the request, and answered it with an error."""

    def __init__(self, method: str, code: int, *, reverted: bool) -> None:
        super().__init__(
            f"The node refused {method} with the error {code}. If a block was given, it may not "
            "exist yet, or be older than the state that this node keeps."
        )
        self.reverted = reverted


class _Error(BaseModel):
    code: int
    message: str = ""


class _Answer(BaseModel):
    result: Any = None
    error: _Error | None = None


class Node:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        url = settings.rpc_url.get_secret_value()
        self._http = HttpClient(url, {"Content-Type": "application/json"})
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def ask(self, shape: type[T], method: str, *params: object) -> T:
        found = await self.find(shape, method, *params)
        if found is None:
            raise _nonsense(method)
        return found

    async def find(self, shape: type[T], method: str, *params: object) -> T | None:
        """As `ask`, for a method that answers null about what does not exist."""
        status, body = await self._post(
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        try:
            answer = _Answer.model_validate_json(body)
            if answer.error is not None:
                raise _failure(method, answer.error)
            if status == 200 and "result" in answer.model_fields_set:
                found: T | None = _reader(cast(Hashable, shape)).validate_python(answer.result)
                return found
        except ValidationError:
            pass
        raise _nonsense(method) if status == 200 else _bad_status(status)

    async def close(self) -> None:
        await self._http.close()

    async def _post(self, request: dict[str, object]) -> tuple[int, bytes]:
        if not self._settings.rpc_url.get_secret_value():
            raise ToolError(f"No Ethereum node is set. Set {_SETTING}.", code="tool_unavailable")
        body = json.dumps(request).encode()
        try:
            async with asyncio.timeout(self._settings.rpc_timeout), self._connections:
                try:
                    return await self._send(body)
                except HttpError as error:
                    if error.kind != "disconnected":
                        raise
                # The node may just have closed an idle connection, and a read is safe to repeat.
                return await self._send(body)
        except TimeoutError:
            raise _unavailable(f"did not answer in {self._settings.rpc_timeout:g} s") from None
        except HttpError as error:
            raise _http_failure(error) from None

    async def _send(self, body: bytes) -> tuple[int, bytes]:
        with await self._http.request("POST", body=body) as response:
            # Some nodes send their JSON-RPC errors under 400 or 500.
            if response.status not in (200, 400, 500):
                raise _bad_status(response.status)
            return response.status, await response.read(_MAX_MEBIBYTES * 2**20)


@cache
def _reader(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape | None)


def _failure(method: str, error: _Error) -> ToolError:
    if error.code in _OVER_A_LIMIT:
        return _bad_status(429)
    words = error.message.lower()
    reverted = error.code == 3 or any(
        sign in words for sign in ("revert", "invalid opcode", "invalid jump", "evm error")
    )
    return Rejected(method, error.code, reverted=reverted)


def _http_failure(error: HttpError) -> ToolError:
    if error.kind == "too_large":
        return ToolError(f"The node's answer is larger than {_MAX_MEBIBYTES} MiB.")
    return _unavailable("could not be reached" if error.kind == "disconnected" else str(error))


def _bad_status(status: int) -> ToolError:
    if status == 429:
        message = "The Ethereum node is limiting requests. Try again later."
        return ToolError(message, code="tool_unavailable")
    if status in (401, 403):
        return _unavailable(f"refused the gateway's credentials (HTTP {status})")
    if 300 <= status < 400:
        return _unavailable("answered with a redirect, which is not followed")
    return _unavailable(f"answered with HTTP {status}")


def _nonsense(method: str) -> ToolError:
    return _unavailable(f"gave an answer to {method} that makes no sense")


def _unavailable(problem: str) -> ToolError:
    return ToolError(f"The Ethereum node {problem}. Check {_SETTING}.", code="tool_unavailable")
