"""Masking secrets in stored arguments and results.

A value is secret if its name suggests so. It is then also masked wherever the same call repeats it,
as tools that echo their input do. JSON inside strings is searched too, since that is how most MCP
results carry their data.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pydantic_core

from gateway import jsontext
from gateway.logs import CREDENTIAL

MASK = "[masked]"

_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret(?!ar)|credential|authorization|cookie|mnemonic"
    r"|(api|access|agent|private|signing|encryption|ssh)key(?!word)"
    r"|(?<!progress)(?<!page)(?<!next)(?<!continuation)token$"
    r"|^(auth|bearer|jwt|pwd|pass|senha|(access|refresh|auth|api)tokens)$"
)
# Every name above, and every credential below, holds one of these. Most bodies hold none, and
# then need no walk.
_HINTS = (
    "pass", "secret", "credential", "auth", "cookie", "mnemonic", "key", "token",
    "bearer", "jwt", "pwd", "senha", "gw", "eyj", "://",
)  # fmt: skip
# pydantic's regex engine searches a long text about ten times faster than `re` or `in` does.
_has_hint = pydantic_core.SchemaValidator(
    pydantic_core.core_schema.str_schema(pattern="|".join(_HINTS))
).isinstance_python
_MAX_HINT_SEARCH_BYTES = 1024 * 1024  # past this the walk, which is bounded, costs less
_BEARER_TOKEN = re.compile(r"(?<=[Bb]earer )[A-Za-z0-9._~+/=-]{16,}")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)")
_JSON_START = re.compile(r"\s*[{\[]")
_MIN_SECRET_LENGTH = 4
_MAX_SECRETS = 50
_MIN_VALUES = 10_000  # walking the millions of values that a body can hold stalls a worker
_CHARACTERS_PER_VALUE = 4  # so that more text is kept than any caller stores
_MIN_CHARACTERS = 256 * 1024
_EMBEDDED_VALUES = 100_000  # limits.values does not count JSON inside strings
_MAX_CREDENTIAL_LENGTH = 400
_ELLIPSIS = "…"
_PLACEHOLDER = "\ud800"  # accepted JSON never contains it, so no secret does


def may_hold_secret(encoded: bytes) -> bool:
    return len(encoded) > _MAX_HINT_SEARCH_BYTES or _has_hint(encoded.lower().decode())


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(re.sub(r"[^a-z0-9]", "", name.lower())) is not None


@lru_cache(maxsize=4096)
def mask_decision_reason(reason: str) -> str:
    """Return a decision's reason, with its rules masked if they name a secret."""
    start, when, rules = reason.partition(" when ")
    if any(_is_secret_name(name[-100:]) for name in re.findall(r"[\w-]+", rules)):
        return start + when + MASK
    return Masker().mask_text(reason)


class Masker:
    """Masks the bodies of one call. Mask the arguments first, so that it learns their secrets."""

    secrets: Sequence[str] = ()  # longest first, since one may hold another
    truncated = False  # whether the last `mask` left values out
    _values_left = _characters_left = _embedded_left = 0

    def mask(self, value: Any, values: int = 0) -> Any:
        """Return the masked value. A huge one is truncated, to no fewer than `values` values."""
        known, budget = len(self.secrets), max(values, _MIN_VALUES)
        masked = self._walk_with_budget(value, budget)
        # A secret that was found late may have been repeated earlier.
        return masked if len(self.secrets) == known else self._walk_with_budget(value, budget)

    def mask_text(self, text: str) -> str:
        if self.secrets:
            # In two steps, or secrets that overlap the mask itself could multiply the text.
            for secret in self.secrets:
                text = text.replace(secret, _PLACEHOLDER)
            text = text.replace(_PLACEHOLDER, MASK)
        if "gw" in text or "eyJ" in text:
            text = CREDENTIAL.sub(MASK, text)
        if "earer " in text:
            text = _BEARER_TOKEN.sub(MASK, text)
        if "@" in text and "://" in text:
            text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
        return text

    def _walk_with_budget(self, value: Any, values: int) -> Any:
        self.truncated, self._values_left = False, values
        self._characters_left = max(values * _CHARACTERS_PER_VALUE, _MIN_CHARACTERS)
        self._embedded_left = max(values, _EMBEDDED_VALUES)
        return self._walk(value)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            members = self._within_budget(value.items())
            return {
                self._mask_and_truncate(name): self._member(name, inner) for name, inner in members
            }
        if isinstance(value, list):
            return [self._walk(inner) for inner in self._within_budget(value)]
        if isinstance(value, str):
            return self._mask_and_truncate(
                self._embedded_json(value) if _JSON_START.match(value) else value
            )
        return value

    def _mask_and_truncate(self, text: str) -> str:
        """Return the masked text, truncated to the remaining character budget."""
        budget = self._characters_left
        if len(text) <= budget:
            self._characters_left -= len(text)
            return self.mask_text(text)
        self.truncated, self._characters_left = True, 0
        if not budget:
            return _ELLIPSIS
        # Truncation may split a secret, so drop a margin that covers its first part. The margin is
        # doubled, because masks inside that part can double its length.
        margin = 2 * max([_MAX_CREDENTIAL_LENGTH, *map(len, self.secrets)])
        return self.mask_text(text[: budget + margin])[:-margin] + _ELLIPSIS

    def _within_budget(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if not self._values_left:
                self.truncated = True
                return
            self._values_left -= 1
            yield item

    def _member(self, name: str, value: Any) -> Any:
        if value is None or isinstance(value, bool) or not _is_secret_name(name[-100:]):
            return self._walk(value)
        self._remember(value)
        return MASK

    def _remember(self, value: Any) -> None:
        if isinstance(value, dict | list):
            for inner in self._within_budget(value.values() if isinstance(value, dict) else value):
                self._remember(inner)
            return
        text = str(value)
        is_distinctive = isinstance(value, str | int) and len(text) >= _MIN_SECRET_LENGTH
        is_distinctive = is_distinctive and text not in MASK
        if is_distinctive and text not in self.secrets and len(self.secrets) < _MAX_SECRETS:
            self.secrets = sorted([*self.secrets, text], key=len, reverse=True)

    def _embedded_json(self, text: str) -> str:
        values = jsontext.count_values(text.encode(), self._embedded_left)
        if values > self._embedded_left:
            return self._truncated_embedded_json(text)
        self._embedded_left -= values
        try:
            inner = jsontext.decode(text)
        except jsontext.NotJson:
            return text
        masked = self._walk_embedded(inner)
        return text if masked == inner else jsontext.encode_text(masked)

    def _truncated_embedded_json(self, text: str) -> str:
        if not jsontext.may_be_json(text):
            return text
        self.truncated = True
        try:
            start = pydantic_core.from_json(text[: self._characters_left], allow_partial=True)
        except ValueError:
            return MASK
        return jsontext.encode_text(self._walk_embedded(start))

    def _walk_embedded(self, inner: Any) -> Any:
        budget = self._characters_left  # its text is counted once it is a string again
        masked = self._walk(inner)
        self._characters_left = budget
        return masked
