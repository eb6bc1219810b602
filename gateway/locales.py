"""The supported locales, and choosing one from an Accept-Language header."""

from functools import lru_cache
from typing import Literal

Locale = Literal["en", "pt-BR"]

_BY_LANGUAGE: dict[str, Locale] = {"en": "en", "pt": "pt-BR"}


@lru_cache(maxsize=256)
def _preferred(accept_language: str) -> Locale | None:
    best, best_weight = None, 0.0
    for choice in accept_language.lower().split(","):
        tag, _, parameter = choice.partition(";")
        locale = _BY_LANGUAGE.get(tag.strip().replace("_", "-").partition("-")[0])
        try:
            weight = float(parameter.strip().removeprefix("q=") or 1)
        except ValueError:
            continue
        if locale and weight > best_weight:
            best, best_weight = locale, weight
    return best


def choose_locale(accept_language: str | None, default: Locale) -> Locale:
    return (_preferred(accept_language[:200]) if accept_language else None) or default
