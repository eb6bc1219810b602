"""Asking the node. Its URL often holds a secret, which a node or aiohttp may repeat in any error,
so none of their words are passed on."""

import asyncio
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from categories.blockchain.settings import Settings
from gateway import ToolError, __version__

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

_MAX_MEBIBYTES = 8
_CONNECTIONS = 20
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
        self._session: aiohttp.ClientSession | None = None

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
        if self._session is not None:
            await self._session.close()

    async def _post(self, request: dict[str, object]) -> tuple[int, bytearray]:
        url = self._settings.rpc_url.get_secret_value()
        if not url:
            raise ToolError(f"No Ethereum node is set. Set {_SETTING}.", code="tool_unavailable")
        if self._session is None:
            # It takes a third of a second: too long for every start, or for the event loop.
            await asyncio.to_thread(import_module, "aiohttp")
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=self._settings.rpc_timeout),
            headers={"Accept-Encoding": "identity", "User-Agent": f"gateway/{__version__}"},
            auto_decompress=False,
        )
        try:
            try:
                return await _exchange(self._session, url, request)
            except aiohttp.ServerDisconnectedError:  # it closed an idle connection just then
                return await _exchange(self._session, url, request)
        except TimeoutError:
            raise _unavailable(f"did not answer in {self._settings.rpc_timeout:g} s") from None
        except aiohttp.ClientSSLError:
            raise _unavailable("could not be reached over trusted TLS") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise _unavailable("could not be reached") from None


async def _exchange(
    session: "aiohttp.ClientSession", url: str, request: dict[str, object]
) -> tuple[int, bytearray]:
    async with session.post(url, json=request, allow_redirects=False) as response:
        # Some nodes send their JSON-RPC errors under 400 or 500.
        if response.status not in (200, 400, 500):
            raise _bad_status(response.status)
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _MAX_MEBIBYTES * 2**20:
                raise ToolError(f"The node's answer is larger than {_MAX_MEBIBYTES} MiB.")
        return response.status, body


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
