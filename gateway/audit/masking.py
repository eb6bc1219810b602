"""Keeping secrets out of stored bodies.

A value is secret when its name looks so. It is then also hidden wherever the same call repeats
it, as tools that echo their input do. Names are looked for inside JSON held in strings too,
since that is how most MCP results carry their data.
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
    "bearer", "jwt", "pwd", "senha", "gw", "://",
)  # fmt: skip
_WORTH_A_SEARCH = 1024 * 1024  # past this the walk, which is bounded, costs less
_IN_TEXT = re.compile(r"(?<=[Bb]earer )[A-Za-z0-9._~+/=-]{16,}")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)")
_JSON_START = re.compile(r"\s*[{\[]")
_SHORTEST_ECHO = 4
_MAX_ECHOES = 50
_VALUES_INSPECTED = 10_000  # at least; walking the millions that a body can hold stalls a worker
_CHARACTERS_PER_VALUE = 4  # so that more text is kept than any caller stores
_LEAST_CHARACTERS = 256 * 1024
_EMBEDDED_VALUES = 100_000  # JSON in strings escapes limits.values
_MAX_CREDENTIAL_LENGTH = 400
_LEFT_OUT = "…"
_PLACEHOLDER = "\ud800"  # no JSON that is accepted holds it, so no secret can


def may_hold_secret(encoded: bytes) -> bool:
    if len(encoded) > _WORTH_A_SEARCH:
        return True
    lowered = encoded.lower().decode()
    for hint in _HINTS:  # noqa: SIM110 - a generator, or a regular expression, takes twice as long
        if hint in lowered:
            return True
    return False


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(re.sub(r"[^a-z0-9]", "", name.lower())) is not None


@lru_cache(maxsize=4096)
def mask_rules(reason: str) -> str:
    """A decision's reason, less the text of its rules if they speak of a secret."""
    start, when, rules = reason.partition(" when ")
    if any(_is_secret_name(name[-100:]) for name in re.findall(r"[\w-]+", rules)):
        return start + when + MASK
    return Masker().mask_text(reason)


class Masker:
    """Masks the bodies of one call. Give it the arguments first."""

    secrets: Sequence[str] = ()  # longest first, since one may hold another
    truncated = False  # whether the last `mask` left values out
    _values_left = _characters_left = _embedded_left = 0

    def mask(self, value: Any, values: int = 0) -> Any:
        """The masked value. Of a huge one it keeps the start, with at least this many values."""
        known, budget = len(self.secrets), max(values, _VALUES_INSPECTED)
        masked = self._walk_afresh(value, budget)
        # A secret that was found late may have been repeated earlier.
        return masked if len(self.secrets) == known else self._walk_afresh(value, budget)

    def mask_text(self, text: str) -> str:
        if self.secrets:
            # In two steps, or secrets that overlap the mask itself could multiply the text.
            for secret in self.secrets:
                text = text.replace(secret, _PLACEHOLDER)
            text = text.replace(_PLACEHOLDER, MASK)
        if "gw" in text:
            text = CREDENTIAL.sub(MASK, text)
        if "earer " in text:
            text = _IN_TEXT.sub(MASK, text)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text

    def _walk_afresh(self, value: Any, values: int) -> Any:
        self.truncated, self._values_left = False, values
        self._characters_left = max(values * _CHARACTERS_PER_VALUE, _LEAST_CHARACTERS)
        self._embedded_left = max(values, _EMBEDDED_VALUES)
        return self._walk(value)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            members = self._within_budget(value.items())
            return {self._start_of(name): self._member(name, inner) for name, inner in members}
        if isinstance(value, list):
            return [self._walk(inner) for inner in self._within_budget(value)]
        if isinstance(value, str):
            return self._start_of(self._embedded_json(value) if _JSON_START.match(value) else value)
        return value

    def _start_of(self, text: str) -> str:
        """The masked text, as far as there is room for it."""
        room = self._characters_left
        self._characters_left = max(room - len(text), 0)
        if len(text) <= room:
            return self.mask_text(text)
        self.truncated = True
        if not room:
            return _LEFT_OUT
        # The cut may halve a secret. Its start, which masks within it can double, is dropped.
        margin = 2 * max([_MAX_CREDENTIAL_LENGTH, *map(len, self.secrets)])
        return self.mask_text(text[: room + margin])[:-margin] + _LEFT_OUT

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
        is_distinctive = isinstance(value, str | int) and len(text) >= _SHORTEST_ECHO
        is_distinctive = is_distinctive and text not in MASK
        if is_distinctive and text not in self.secrets and len(self.secrets) < _MAX_ECHOES:
            self.secrets = sorted([*self.secrets, text], key=len, reverse=True)

    def _embedded_json(self, text: str) -> str:
        values = jsontext.count_values(text.encode(), self._embedded_left)
        if values > self._embedded_left:
            return self._start_of_embedded_json(text)
        self._embedded_left -= values
        try:
            inner = jsontext.decode(text)
        except jsontext.NotJson:
            return text
        masked = self._walk_embedded(inner)
        return text if masked == inner else jsontext.encode_text(masked)

    def _start_of_embedded_json(self, text: str) -> str:
        if not jsontext.may_be_json(text):
            return text
        self.truncated = True
        try:
            start = pydantic_core.from_json(text[: self._characters_left], allow_partial=True)
        except ValueError:
            return MASK
        return jsontext.encode_text(self._walk_embedded(start))

    def _walk_embedded(self, inner: Any) -> Any:
        room = self._characters_left  # its text is counted once it is a string again
        masked = self._walk(inner)
        self._characters_left = room
        return masked
