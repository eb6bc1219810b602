"""Parse times of day in English, Portuguese and Spanish."""

import re
from datetime import time

from categories.office.texts import Text, normalized, quoted

_PREFIX = re.compile(r"^(?:at|as|ao|a las?|a|al) ")
_NAMED = {
    **dict.fromkeys(["noon", "midday", "meio-dia", "meio dia", "mediodia"], time(12)),
    **dict.fromkeys(["midnight", "meia-noite", "meia noite", "medianoche"], time(0)),
}
_CLOCK = re.compile(
    r"(?P<hour>[0-9]{1,2})"
    r"(?:(?:[:.]| ?h ?)(?P<minute>[0-9]{2})(?::00)?)?"
    r" ?(?P<unit>h|hs|hrs?|horas?|m|min)?"
    r" ?(?:(?P<half>[ap])\.? ?m\.?|(?:da|de la|in the) (?P<part>[a-z]+))?"
)
_HALF_OF_DAY = {
    **dict.fromkeys(["morning", "manha", "manana", "madrugada"], "a"),
    **dict.fromkeys(["afternoon", "evening", "tarde", "noite", "noche"], "p"),
}

_NOT_A_TIME = Text(
    "Invalid time: {typed}. Write it like 14:00, 14h30 or 2pm.",
    "Horário inválido: {typed}. Escreva como 14:00, 14h30 ou 2pm.",
)


def parse_time(typed: str, locale: str) -> time:
    words = _PREFIX.sub("", normalized(typed))
    match = _CLOCK.fullmatch(words)
    found = _read_clock(match) if match else _NAMED.get(words)
    if found is None:
        raise _NOT_A_TIME.error(locale, typed=quoted(typed))
    return found


def _read_clock(match: re.Match[str]) -> time | None:
    hour, minute, part = int(match["hour"]), int(match["minute"] or 0), match["part"]
    half = match["half"] or _HALF_OF_DAY.get(part)
    if (part and not half) or (match["unit"] in ("m", "min") and not match["minute"]):
        return None
    if part in ("noite", "noche") and not 6 <= hour % 12 <= 11:
        return None  # "2 da noite" and "12 de la noche" are not in the afternoon
    if half is None:
        # A bare "2" could be either half of the day.
        is_clear = bool(match["minute"] or match["unit"]) or hour > 12
    else:
        is_clear = 1 <= hour <= 12 or (half == "p" and hour > 12)
        if hour <= 12:
            hour = hour % 12 + (12 if half == "p" else 0)
    return time(hour, minute) if is_clear and hour < 24 and minute < 60 else None
