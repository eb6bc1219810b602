"""Exact arithmetic: + - * /, parentheses and signs, by recursive descent over fractions."""

import re
from fractions import Fraction

from categories.office.numerals import NUMERAL, bounded, read_numerals
from categories.office.texts import Text, quoted
from gateway import ToolError

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_TOKEN = re.compile(rf"(?P<numeral>{NUMERAL})|\*\*|//|[^\W\d]+|\S")
_TO_ASCII_OPERATORS = str.maketrans(
    {
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{DIVISION SIGN}": "/",
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
    }
)

_BY_ZERO = Text(
    "Invalid expression: division by zero is not allowed.",
    "Expressão inválida: divisão por zero não é permitida.",
)
_UNEXPECTED = Text(
    "Invalid expression: unexpected {token} at position {position}. "
    "Use numbers, + - * / and parentheses.",
    "Expressão inválida: {token} inesperado na posição {position}. "
    "Use números, + - * / e parênteses.",
)
_NO_NUMBER = Text(
    "Invalid expression: it ends where a number should be.",
    "Expressão inválida: ela termina onde deveria haver um número.",
)
_UNCLOSED = Text(
    "Invalid expression: a parenthesis is not closed.",
    "Expressão inválida: um parêntese não foi fechado.",
)
_TOO_LONG = Text(
    "Invalid expression: it is longer than {maximum} characters.",
    "Expressão inválida: ela tem mais de {maximum} caracteres.",
)
_TOO_DEEP = Text(
    "Invalid expression: parentheses are nested more than {maximum} deep.",
    "Expressão inválida: há mais de {maximum} níveis de parênteses.",
)


def evaluate(expression: str, locale: str) -> Fraction:
    if len(expression) > MAX_LENGTH:
        raise _TOO_LONG.error(locale, maximum=MAX_LENGTH)
    return _Parser(expression, locale).parse()


class _Parser:
    def __init__(self, expression: str, locale: str) -> None:
        tokens = list(_TOKEN.finditer(expression.translate(_TO_ASCII_OPERATORS)))
        self._locale = locale
        self._numbers = iter(read_numerals([t[0] for t in tokens if t["numeral"]], locale))
        self._remaining = tokens[::-1]

    def parse(self) -> Fraction:
        value = self._sum(0)
        if self._remaining:
            raise self._unexpected()
        return value

    def _sum(self, depth: int) -> Fraction:
        value = self._product(depth)
        while operator := self._take("+", "-"):
            term = self._product(depth)
            value = bounded(value + term if operator == "+" else value - term, self._locale)
        return value

    def _product(self, depth: int) -> Fraction:
        value = self._signed(depth)
        while operator := self._take("*", "/"):
            factor = self._signed(depth)
            if operator == "/" and not factor:
                raise _BY_ZERO.error(self._locale)
            value = bounded(value * factor if operator == "*" else value / factor, self._locale)
        return value

    def _signed(self, depth: int) -> Fraction:
        is_negative = False
        while sign := self._take("+", "-"):
            is_negative ^= sign == "-"
        value = self._group(depth + 1) if self._take("(") else self._number()
        return -value if is_negative else value

    def _group(self, depth: int) -> Fraction:
        if depth > MAX_DEPTH:
            raise _TOO_DEEP.error(self._locale, maximum=MAX_DEPTH)
        value = self._sum(depth)
        if not self._take(")"):
            raise self._unexpected() if self._remaining else _UNCLOSED.error(self._locale)
        return value

    def _number(self) -> Fraction:
        if not self._remaining:
            raise _NO_NUMBER.error(self._locale)
        if not self._remaining[-1]["numeral"]:
            raise self._unexpected()
        self._remaining.pop()
        return next(self._numbers)

    def _take(self, *wanted: str) -> str | None:
        return (
            self._remaining.pop()[0]
            if self._remaining and self._remaining[-1][0] in wanted
            else None
        )

    def _unexpected(self) -> ToolError:
        token = self._remaining[-1]
        return _UNEXPECTED.error(self._locale, token=quoted(token[0]), position=token.start() + 1)
