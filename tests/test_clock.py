from datetime import UTC, datetime, timedelta

import pytest

from gateway.clock import parse_since, parse_until, utc_now
from gateway.errors import OperatorError


@pytest.mark.parametrize(
    "text",
    [
        *("2027-03-04T14:30", " 2027-03-04 14:30:00 ", "2027-03-04t14:30z"),
        *("2027-03-04 14:30:00 UTC", "2027-03-04T14:30:00.000000000Z"),
        *("2027-03-04T11:30-03:00", "2027-03-04 20:00:00 +0530", "2027-03-05T00:30+10"),
    ],
)
def test_a_time_is_in_utc_unless_it_has_an_offset(text):
    assert parse_since(text) == parse_until(text) == datetime(2027, 3, 4, 14, 30, tzinfo=UTC)


def test_a_date_covers_its_whole_day():
    assert parse_since("2027-03-31") == datetime(2027, 3, 31, tzinfo=UTC)
    assert parse_until("2027-03-31") == datetime(2027, 4, 1, tzinfo=UTC)


def test_a_duration_is_that_long_ago():
    before = utc_now()
    assert before <= parse_until("2D") + timedelta(days=2) <= utc_now()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "ISO 8601") for text in ("03/04/2027", "14:30", "2027", "yesterday", "")),
        ("2027-03-04 14:30 CST", "ISO 8601"),
        ("2027-03-04+02:00", "ISO 8601"),
        ("2027-03-04T14:30 02:00", "%2B"),
        ("2027-02-30", "range"),
        ("9999-12-31", "out of range"),
        ("0001-01-01T00:00+05:00", "out of range"),
    ],
)
def test_an_ambiguous_or_impossible_time_is_refused(text, cause):
    with pytest.raises(OperatorError, match=cause):
        parse_until(text)
