"""Parse numbers with either decimal mark, and format exact values as JSON and as text."""

import re
import sys
from decimal import Context, Decimal, Inexact, localcontext
from fractions import Fraction

from categories.office.texts import Text, quoted

MAX_DIGITS = 1000
_BOUND = 10**MAX_DIGITS
_LARGEST, _SMALLEST = Fraction(sys.float_info.max), Fraction(sys.float_info.min)

NUMERAL = r"[0-9.,]+(?:[eE][-+]?[0-9]+)?"
# The pattern of a number for each decimal mark. The other mark groups thousands.
_PATTERN_BY_MARK = {
    ".": re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]*)?|\.[0-9]+"),
    ",": re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?"),
}

_NOT_A_NUMBER = Text(
    "Invalid expression: {numeral} is not a number.",
    "Expressão inválida: {numeral} não é um número.",
)
_AMBIGUOUS = Text(
    "Invalid expression: {numeral} is ambiguous. Write {whole} for the whole number, "
    "or {numeral}0 for the decimal.",
    "Expressão inválida: {numeral} é ambíguo. Escreva {whole} para o número inteiro, "
    "ou {numeral}0 para o decimal.",
)
_TOO_MANY_DIGITS = Text(
    "Invalid expression: it needs numbers of more than {maximum} digits.",
    "Expressão inválida: ela exige números de mais de {maximum} dígitos.",
)
_OUT_OF_RANGE = Text(
    "The result is too large, or too near zero, for a JSON number.",
    "O resultado é grande demais, ou próximo demais de zero, para um número JSON.",
)


def read_numerals(numerals: list[str], locale: str) -> list[Fraction]:
    """Parse one expression's numbers. `1.500` is 1.5, unless another has a decimal comma."""
    marks = [_possible_marks(numeral) for numeral in numerals]
    has_decimal_comma = [","] in marks
    values = []
    for numeral, possible in zip(numerals, marks, strict=True):
        digits, _, exponent = numeral.lower().partition("e")
        if not possible:
            raise _NOT_A_NUMBER.error(locale, numeral=quoted(numeral))
        if len(possible) == 2 and ("," in digits or ("." in digits and has_decimal_comma)):
            raise _AMBIGUOUS.error(locale, numeral=digits, whole=re.sub("[.,]", "", digits))
        if len(digits) > MAX_DIGITS or len(exponent) > 5:
            raise _TOO_MANY_DIGITS.error(locale, maximum=MAX_DIGITS)
        plain = digits.replace("," if possible[0] == "." else ".", "").replace(",", ".")
        scale = max(-3 * MAX_DIGITS, min(int(exponent or 0), 3 * MAX_DIGITS))  # both out of range
        values.append(bounded(Fraction(f"{plain}e{scale}"), locale))
    return values


def bounded(value: Fraction, locale: str) -> Fraction:
    """Refuse a value with too many digits. Every step is checked, to bound evaluation time."""
    if abs(value.numerator) >= _BOUND or value.denominator >= _BOUND:
        raise _TOO_MANY_DIGITS.error(locale, maximum=MAX_DIGITS)
    return value


def as_json(value: Fraction, locale: str) -> int | float:
    """Return an int if whole, else the nearest float. Most clients accept only a float's range."""
    if value and not _SMALLEST <= abs(value) <= _LARGEST:
        raise _OUT_OF_RANGE.error(locale)
    return value.numerator if value.denominator == 1 else float(value)


def as_decimal(value: Fraction) -> str | None:
    """Return the exact decimal, or None if it does not terminate."""
    with localcontext(Context(prec=5 * MAX_DIGITS, traps=[Inexact])):
        try:
            return f"{Decimal(value.numerator) / value.denominator:f}"
        except Inexact:
            return None


def as_text(value: Fraction) -> str:
    """Return the exact decimal, or else one rounded to a float's precision, whole part intact."""
    if exact := as_decimal(value):
        return exact
    with localcontext(prec=max(16, len(str(abs(int(value)))) + 2)):
        return f"{Decimal(value.numerator) / value.denominator:f}"


def _possible_marks(numeral: str) -> list[str]:
    digits = numeral.lower().partition("e")[0]
    return [mark for mark, pattern in _PATTERN_BY_MARK.items() if pattern.fullmatch(digits)]
