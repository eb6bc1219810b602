"""The stateless tools: echo, add, calculate and get_business_hours."""

from datetime import time
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, Field, WithJsonSchema

from categories.office.calculator import evaluate
from categories.office.numerals import as_decimal, as_json, as_text
from categories.office.settings import WEEK, Settings, Weekday
from categories.office.texts import PORTUGUESE, Text, join_with_and
from gateway import Caller, Reply

Number = Annotated[int | float, WithJsonSchema({"type": "number"})]

_RESULT = Text("The result is {value}.", "O resultado é {value}.")
_SPAN = Text("{first} to {last}", "{first} a {last}")
_OPEN = Text(
    "We are open {days}, from {opens} to {closes} ({timezone}).",
    "Atendemos {days}, das {opens} às {closes}.",
)
_DAY_NAMES = Text(
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "segunda terça quarta quinta sexta sábado domingo",
)


class Echo(BaseModel):
    text: str


class Sum(BaseModel):
    a: Number
    b: Number
    value: Number


class Calculation(BaseModel):
    expression: str
    value: Number
    exact: str = Field(description="The value with no rounding: a decimal, or a fraction.")


class BusinessHours(BaseModel):
    days: str
    opens: str
    closes: str
    timezone: str
    weekdays: list[Weekday]


async def echo(text: str) -> Reply[Echo]:
    """Return a text unchanged, to check the connection.

    Args:
        text: Any text.
    """
    return Reply(Echo(text=text), text)


async def add(a: Number, b: Number, caller: Caller) -> Reply[Sum]:
    """Add two numbers.

    Args:
        a: The first number.
        b: The second number.
    """
    total = Fraction(str(a)) + Fraction(str(b))  # as they were written, not as floats hold them
    return Reply(Sum(a=a, b=b, value=as_json(total, caller.locale)), as_text(total))


async def calculate(expression: str, caller: Caller) -> Reply[Calculation]:
    """Work out an arithmetic expression exactly.

    Args:
        expression: Numbers with + - * / and parentheses, such as "5 * (3 + 2)".
    """
    value = evaluate(expression, caller.locale)
    number = as_json(value, caller.locale)
    result = Calculation(expression=expression, value=number, exact=as_decimal(value) or str(value))
    return Reply(result, _RESULT.render(caller.locale, value=as_text(value)))


async def get_business_hours(caller: Caller, settings: Settings) -> Reply[BusinessHours]:
    """Tell on which days and between which hours the office is open."""
    locale, names = caller.locale, _DAY_NAMES.render(caller.locale).split()
    numbers = sorted({WEEK.index(day) for day in settings.days})
    is_span = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    if is_span:
        days = _SPAN.render(locale, first=names[numbers[0]], last=names[numbers[-1]])
    else:
        days = join_with_and(locale, [names[number] for number in numbers])
    hours = BusinessHours(
        days=days,
        opens=f"{settings.opens:%H:%M}",
        closes=f"{settings.closes:%H:%M}",
        timezone=settings.timezone.key,
        weekdays=[WEEK[number] for number in numbers],
    )
    words = hours.model_dump()
    if locale == PORTUGUESE:
        words["days"] = f"de {days}" if is_span else days
        words |= {
            "opens": _brazilian_time(settings.opens),
            "closes": _brazilian_time(settings.closes),
        }
    return Reply(hours, _OPEN.render(locale, **words))


def _brazilian_time(moment: time) -> str:
    return f"{moment:%Hh%M}" if moment.minute else f"{moment:%Hh}"
