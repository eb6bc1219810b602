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
_RATE_LIMIT_CODES = (429, -32005)
_SETTING = "rpc_url under [categories.blockchain] in gateway.toml"


class RpcError(ToolError):
    """A JSON-RPC error from the node."""

    def __init__(self, method: str, code: int, *, reverted: bool) -> None:
        super().__init__(
            f"The node refused {method} with the error {code}. If a block was given, it may not "
            "exist yet, or be older than the state that this node keeps."
        )
        self.reverted = reverted


class _Error(BaseModel):
    code: int
    message: str = ""


class _Response(BaseModel):
    result: Any = None
    error: _Error | None = None


class Node:
    """The configured Ethereum node, which all the tools of a worker share."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        url = settings.rpc_url.get_secret_value()
        self._http = HttpClient(url, {"Content-Type": "application/json"})
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def call(self, result_type: type[T], method: str, *params: object) -> T:
        result = await self.call_optional(result_type, method, *params)
        if result is None:
            raise _invalid_response(method)
        return result

    async def call_optional(self, result_type: type[T], method: str, *params: object) -> T | None:
        """Call a method whose result is null for something that does not exist."""
        status, body = await self._post(
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        try:
            response = _Response.model_validate_json(body)
            if response.error is not None:
                raise _rpc_failure(method, response.error)
            if status == 200 and "result" in response.model_fields_set:
                result: T | None = _adapter(cast(Hashable, result_type)).validate_python(
                    response.result
                )
                return result
        except ValidationError:
            pass
        raise _invalid_response(method) if status == 200 else _bad_status(status)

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
def _adapter(result_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(result_type | None)


def _rpc_failure(method: str, error: _Error) -> ToolError:
    if error.code in _RATE_LIMIT_CODES:
        return _bad_status(429)
    message = error.message.lower()
    reverted = error.code == 3 or any(
        marker in message for marker in ("revert", "invalid opcode", "invalid jump", "evm error")
    )
    return RpcError(method, error.code, reverted=reverted)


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


def _invalid_response(method: str) -> ToolError:
    return _unavailable(f"gave an answer to {method} that makes no sense")


def _unavailable(problem: str) -> ToolError:
    return ToolError(f"The Ethereum node {problem}. Check {_SETTING}.", code="tool_unavailable")
