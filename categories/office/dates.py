"""Parse dates in English, Portuguese and Spanish. Ambiguous dates are refused."""

import re
from contextlib import suppress
from datetime import date, timedelta

from categories.office.texts import PORTUGUESE, Text, normalized, quoted
from gateway import ToolError

_YEARS = range(1900, 3000)


def _numbered(first: int, *spellings: str) -> dict[str, int]:
    return {word: n for n, words in enumerate(spellings, first) for word in words.split("|")}


_DAYS_FROM_TODAY = _numbered(
    -2,
    "day before yesterday|anteontem|anteayer",
    "yesterday|ontem|ayer",
    "today|hoje|hoy",
    "tomorrow|amanha|manana",
    "day after tomorrow|depois de amanha|pasado manana",
)
_WEEKDAYS = _numbered(
    0,
    "monday|mon|segunda|seg|lunes|lun",
    "tuesday|tue|tues|terca|ter|martes",
    "wednesday|wed|quarta|qua|miercoles|mie",
    "thursday|thu|thur|thurs|quinta|qui|jueves|jue",
    "friday|fri|sexta|sex|viernes|vie",
    "saturday|sat|sabado|sab",
    "sunday|sun|domingo|dom",
)
_MONTHS = _numbered(
    1,
    "january|jan|janeiro|enero|ene",
    "february|feb|fevereiro|fev|febrero",
    "march|mar|marco|marzo",
    "april|apr|abril|abr",
    "may|maio|mai|mayo",
    "june|jun|junho|junio",
    "july|jul|julho|julio",
    "august|aug|agosto|ago",
    "september|sep|sept|setembro|set|septiembre|setiembre",
    "october|oct|outubro|out|octubre",
    "november|nov|novembro|noviembre",
    "december|dec|dezembro|dez|diciembre|dic",
)

_PREFIX = re.compile(r"^(?:(?:on|the|na|no|el|dia) )+")
_WEEKDAY = rf"(?P<weekday>{'|'.join(_WEEKDAYS)})(?:[- ]feira)?"
_COMING_WEEKDAY = re.compile(
    rf"(?:(?P<this>this|n?es[ts][ae]) |(?:next|proxim[ao]) )?{_WEEKDAY}(?: que v(?:em|iene))?"
)
_WEEKDAY_AND_DATE = re.compile(rf"{_WEEKDAY}\.?,? (?P<date>.+)")
_FROM_NOW = re.compile(
    r"(?:in|em|en|daqui a|dentro de) ([0-9]{1,3}) (?:days?|dias?|(weeks?|semanas?))"
)
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})")
# A two-digit year needs slashes: 26-12-25 could as well start with its year.
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})(?:\2([0-9]{4})|/([0-9]{2}))?")
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.?[o°])?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_YEAR = r"(?:(?:,? |[-/]| del? )(?P<year>[0-9]{4}))?"
_WITH_MONTH_NAME = (
    re.compile(rf"{_DAY}(?:[-/ ]| de | of ){_MONTH}{_YEAR}"),
    re.compile(rf"{_MONTH} {_DAY}{_YEAR}"),
)

_NOT_A_DATE = Text(
    "Invalid date: {typed}. Write a day that exists, like 2027-03-04, tomorrow or Friday.",
    "Data inválida: {typed}. Escreva um dia que exista, como 04/03/2027, amanhã ou sexta.",
)
_WRONG_WEEKDAY = Text(
    "Invalid date: {typed}. {day} falls on another day of the week.",
    "Data inválida: {typed}. {day} cai em outro dia da semana.",
)


def parse_date(typed: str, today: date, locale: str) -> date:
    words = _PREFIX.sub("", normalized(typed).rstrip("."))
    candidates = _interpretations(words, today)
    weekday = None
    if not candidates and (match := _WEEKDAY_AND_DATE.fullmatch(words)):
        weekday = _WEEKDAYS[match["weekday"]]
        candidates = _interpretations(_PREFIX.sub("", match["date"]), today)
    if not candidates:
        raise _NOT_A_DATE.error(locale, typed=quoted(typed))
    if locale != PORTUGUESE and len(set(candidates)) > 1:
        choices = " or ".join(f"{day} ({day.day} {day:%B %Y})" for day in candidates)
        raise ToolError(f"The date {quoted(typed)} is ambiguous: write {choices}.")
    if weekday not in (None, candidates[0].weekday()):
        raise _WRONG_WEEKDAY.error(locale, typed=quoted(typed), day=candidates[0])
    return candidates[0]


def _interpretations(words: str, today: date) -> list[date]:
    """Return every day that the words could mean, with the day-first interpretation first."""
    if (days := _days_ahead(words, today)) is not None:
        return [today + timedelta(days)]
    if match := _YEAR_FIRST.fullmatch(words):
        return _existing(match[1], int(match[3]), int(match[4]), today)
    if match := _YEAR_LAST.fullmatch(words):
        first, second, year = int(match[1]), int(match[3]), match[4] or match[5]
        return _existing(year, second, first, today) + _existing(year, first, second, today)
    for pattern in _WITH_MONTH_NAME:
        if match := pattern.fullmatch(words):
            return _existing(match["year"], _MONTHS[match["month"]], int(match["day"]), today)
    return []


def _days_ahead(words: str, today: date) -> int | None:
    if match := _COMING_WEEKDAY.fullmatch(words):
        days = (_WEEKDAYS[match["weekday"]] - today.weekday()) % 7
        return days if days or match["this"] else 7
    if match := _FROM_NOW.fullmatch(words):
        return int(match[1]) * (7 if match[2] else 1)
    return _DAYS_FROM_TODAY.get(words)


def _existing(year: str | None, month: int, day: int, today: date) -> list[date]:
    """Return that date in a list, if it exists. With no year, use its next occurrence."""
    if year is None:
        years = list(range(today.year, today.year + 9))  # far enough for 29 February
    else:
        years = [int(year) + (2000 if len(year) == 2 else 0)]
    for candidate in years:
        with suppress(ValueError):
            found = date(candidate, month, day)
            if candidate in _YEARS and (year is not None or found >= today):
                return [found]
    return []
