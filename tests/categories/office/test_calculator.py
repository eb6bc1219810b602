import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from categories.office.calculator import MAX_DEPTH, evaluate
from categories.office.numerals import as_decimal, as_json, as_text
from gateway import ToolError

TIMES, MINUS = "\N{MULTIPLICATION SIGN}", "\N{MINUS SIGN}"
OPERATORS = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    MINUS: (1, operator.sub),
    "*": (2, operator.mul),
    TIMES: (2, operator.mul),
    "/": (2, operator.truediv),
    "÷": (2, operator.truediv),
}
ATOM = 3

# A term is its text, its precedence, and its value: None once it divides by zero.


def literal(digits, places, mark):
    text = str(digits).zfill(places + 1)
    text = f"{text[:-places]}{mark}{text[-places:]}" if places else text
    return text, ATOM, Fraction(digits, 10**places)


def bracketed(term, min_precedence):
    return term[0] if term[1] >= min_precedence else f"({term[0]})"


def signed(sign, term):
    value = term[2] and (term[2] if sign == "+" else -term[2])
    return sign + bracketed(term, ATOM), ATOM, value


def joined(left, symbol, right, space):
    precedence, apply = OPERATORS[symbol]
    text = space.join([bracketed(left, precedence), symbol, bracketed(right, precedence + 1)])
    if None in (left[2], right[2]) or (apply is operator.truediv and right[2] == 0):
        return text, precedence, None
    return text, precedence, apply(left[2], right[2])


def terminates(value):
    """A decimal terminates exactly when the denominator divides a power of ten."""
    return pow(10, value.denominator.bit_length(), value.denominator) == 0


TERMS = st.recursive(
    st.builds(
        literal, st.integers(0, 10**25), st.sampled_from([0, 0, 1, 2, 7]), st.sampled_from(".,")
    ),
    lambda terms: (
        st.builds(
            joined, terms, st.sampled_from([*OPERATORS]), terms, st.sampled_from(["", " ", "\xa0"])
        )
        | st.builds(signed, st.sampled_from("+-"), terms)
    ),
    max_leaves=12,
)


@settings(max_examples=400)
@given(TERMS)
def test_it_agrees_with_fractions(term):
    text, _, value = term
    if value is None:
        with pytest.raises(ToolError, match="division by zero"):
            evaluate(text, "en")
        return
    assert evaluate(text, "en") == value
    if terminates(value):
        assert Fraction(as_decimal(value)) == value
    else:
        assert as_decimal(value) is None
    assert abs(Fraction(as_text(value)) - value) <= abs(value) / 10**15


@settings(max_examples=400)
@given(st.text("0123456789.,e+-*/() x²٣", max_size=14), st.sampled_from(["en", "pt-BR"]))
def test_any_text_gives_a_number_or_a_tool_error(text, locale):
    try:
        outcome = as_json(evaluate(text, locale), locale)
    except ToolError as error:
        outcome = error
    assert isinstance(outcome, int | float | ToolError)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("0.1 + 0.2", "0.3"),
        ("99999999999999999999 * 99999999999999999999", str((10**20 - 1) ** 2)),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.6666666666666667"),
        ("100000000000000000000 / 3", "33333333333333333333.33"),
        ("1 / 1000000000", "0.000000001"),
        ("0.12345678901234567890123 * 10", "1.2345678901234567890123"),
        ("007 + .5 + 1.", "8.5"),
        ("1.5e3 + 25E-1", "1502.5"),
        (f"2,5 {TIMES} 4 ÷ 5", "2"),
        ("0,125 + 1234,567", "1234.692"),
        ("1.234,5 + 1,234.5", "2469"),
        ("1,000,000 + 1.000.000", "2000000"),
        ("1.500 * 2", "3"),
        ("-" * 5001 + "1", "-1"),
        ("(" * MAX_DEPTH + "1" + ")" * MAX_DEPTH, "1"),
    ],
    ids=lambda value: value[:30],
)
def test_values(expression, text):
    assert as_text(evaluate(expression, "en")) == text


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "ends where a number"),
        ("1 +", "ends where a number"),
        ("(1", "not closed"),
        ("1)", r"unexpected '\)' at position 2"),
        ("1 000", "unexpected '000'"),
        ("2(3)", r"unexpected '\('"),
        ("2 ** 3", r"unexpected '\*\*'"),
        ("2²", "unexpected '²'"),
        ("0x10", "unexpected 'x'"),
        ("__import__('os')", "unexpected '__import__'"),
        ("1,2,3", "'1,2,3' is not a number"),
        ("1,500 + 1", "1,500 is ambiguous. Write 1500 .* or 1,5000"),
        ("1.500 + 2,5", "1.500 is ambiguous"),
        ("1 / (2 - 2)", "division by zero"),
        ("1+" * 1_000_000, "longer than 10000"),
        ("(" * 4000 + "1" + ")" * 4000, "nested more than 100"),
        ("9" * 5000, "more than 1000 digits"),
        ("1e999999999", "more than 1000 digits"),
        ("1e-9999", "more than 1000 digits"),
        ("*".join(["1e900"] * 1000), "more than 1000 digits"),
        ("1e309", "too large"),
        ("1e-400", "too near zero"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_their_cause(expression, cause):
    with pytest.raises(ToolError, match=cause):
        as_json(evaluate(expression, "en"), "en")
