from datetime import date

import pytest

from categories.office.dates import parse_date
from categories.office.times import parse_time
from gateway import ToolError

WEDNESDAY = date(2026, 12, 30)

DATES = {
    "2026-12-29": ["yesterday", "ontem", "ayer"],
    "2026-12-30": ["today", "Hoje", "hoy", "this Wednesday", "nesta quarta", "30/12"],
    "2026-12-31": ["amanhã", "amanha", "amanha\u0303", " AMANHÃ ", "tomorrow.", "mañana", "Thu"],
    "2027-01-01": [
        *["depois de amanhã", "pasado mañana", "the day after tomorrow", "in 2 days"],
        *["sexta", "na sexta-feira", "sexta que vem", "el viernes", "next Friday"],
        *["1º de janeiro", "Jan 1st", "01/01/2027", "Friday, January 1, 2027"],
    ],
    "2027-01-05": ["terça", "próxima terca feira", "martes"],
    "2027-01-06": ["Wednesday", "miércoles", "daqui a 1 semana"],
    "2027-03-04": ["2027-03-04", "2027/3/4", "4 de março de 2027", "4 March 2027", "4-Mar-2027"],
    "2026-12-25": ["25/12/2026", "12/25/2026", "25.12.2026", "25/12/26", "sexta, dia 25/12/2026"],
    "2027-12-25": ["25/12", "25 de diciembre"],
    "2028-02-29": ["29/02"],
}
TIMES = {
    "14:00": ["14:00", "14h", "14H00", "2pm", "2 P.M.", "14", "às 14 horas", "14:00:00", "14hs"],
    "14:30": ["14h30", "14h30min", "2:30\u202fPM", "14.30", "2:30 da tarde", "a las 14:30"],
    "09:00": ["9:00", "9h", "9am", "9 de la mañana"],
    "20:00": ["8 da noite", "8 in the evening"],
    "12:00": ["12pm", "noon", "meio-dia", "mediodía"],
    "00:00": ["12am", "0h", "00:00", "meia-noite"],
}


def spellings(table):
    return [(typed, meant) for meant, ways in table.items() for typed in ways]


@pytest.mark.parametrize(("typed", "meant"), spellings(DATES))
def test_dates(typed, meant):
    assert str(parse_date(typed, WEDNESDAY, "en")) == meant
    assert str(parse_date(typed, WEDNESDAY, "pt-BR")) == meant


@pytest.mark.parametrize("typed", ["03/04/2027", "3-4-2027", "03/04/27", "3/4"])
def test_an_ambiguous_date_is_day_first_only_in_portuguese(typed):
    assert parse_date(typed, WEDNESDAY, "pt-BR") == date(2027, 4, 3)
    with pytest.raises(ToolError, match=r"2027-04-03 \(3 April 2027\) or 2027-03-04 \(4 March"):
        parse_date(typed, WEDNESDAY, "en")


@pytest.mark.parametrize(
    "typed",
    [
        *["", "soon", "5", "March", "31/02/2027", "2027-13-01", "29/02/2027", "26-12-25"],
        *["0001-01-01", "9999-12-31", "2027-03-04T23:00:00Z", "Monday 2027-03-04", "{typed}"],
    ],
)
def test_what_is_not_a_date_is_refused(typed):
    with pytest.raises(ToolError, match="Invalid date"):
        parse_date(typed, WEDNESDAY, "en")


@pytest.mark.parametrize(("typed", "meant"), spellings(TIMES))
def test_times(typed, meant):
    assert f"{parse_time(typed, 'en'):%H:%M}" == meant


@pytest.mark.parametrize(
    "typed",
    ["", "2", "24:00", "14:60", "14:5", "13am", "0pm", "14:00Z", "15min", "2 da noite", "14h-15h"],
)
def test_what_is_not_a_time_is_refused(typed):
    with pytest.raises(ToolError, match="Invalid time"):
        parse_time(typed, "en")
