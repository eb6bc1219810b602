"""The stored calendars, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from categories.office.calendar import PAGE_SIZE
from tests.support import UNLIMITED

DAY = "2027-03-04"


class Calendar:
    def __init__(self, gateway, key):
        self.gateway, self.key = gateway, key

    def ask(self, tool, **arguments):
        answer = self.gateway.call("office", f"calendar_{tool}", arguments, key=self.key)
        self.text = answer["content"][0]["text"]
        return answer["structuredContent"].get("result")

    def create(self, time="14:00", minutes=60, date=DAY, title="Review", **more):
        return self.ask(
            "create_event", title=title, date=date, time=time, duration_minutes=minutes, **more
        )

    def listed(self, field="event_id", **arguments):
        return [event[field] for event in self.ask("list_events", **arguments)["events"]]

    def free(self, minutes, date=DAY):
        found = self.ask("check_availability", date=date, duration_minutes=minutes)
        return found["available_slots"]


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(UNLIMITED + "[categories.office]\nanonymous_events = 5", dialect=dialect)


@pytest.fixture
def calendar(gateway):
    return Calendar(gateway, gateway.agent().key)


def test_no_caller_sees_or_deletes_the_events_of_another(gateway, calendar):
    assert calendar.create(title="Mine")["event_id"] == "evt_1"
    other = Calendar(gateway, gateway.agent().key)
    for outsider in (other, Calendar(gateway, None)):
        assert outsider.listed(date=DAY) == []
        assert "14:00" in outsider.free(60)
        outsider.ask("delete_event", event_id="evt_1")
    assert other.ask("delete_event", event_id="evt_1") is None
    assert "not found" in other.text
    created = other.create(title="Theirs")
    assert (created["event_id"], created["conflicts"]) == ("evt_1", [])
    assert other.ask("delete_event", event_id="evt_1")["deleted"]
    assert calendar.listed("title") == ["Mine"]


def test_an_id_is_never_used_again(calendar):
    calendar.create()
    calendar.ask("delete_event", event_id="evt_1")
    assert calendar.create()["event_id"] == "evt_2"
    for event_id in ("evt_1", "evt_" + "9" * 30, "2", ""):
        assert calendar.ask("delete_event", event_id=event_id) is None
        assert "not found" in calendar.text


def test_overlaps_count_but_touching_does_not(calendar):
    calendar.create("10h", 30)
    assert calendar.free(60) == ["09:00", "10:30", "14:00", "16:00"]
    assert calendar.free(61) == ["10:30", "14:00", "16:00"]
    assert calendar.create("10h30", 30)["conflicts"] == []
    assert calendar.create("10:29", 2)["conflicts"] == ["evt_1", "evt_2"]
    assert calendar.listed() == ["evt_1", "evt_3", "evt_2"]


def test_an_event_runs_past_midnight_but_is_listed_on_its_own_day(calendar):
    calendar.create("23:30", 600)
    assert calendar.free(30, "2027-03-05") == ["10:30", "14:00", "16:00"]
    assert calendar.listed("date", date="4 March 2027") == ["4 March 2027"]
    assert calendar.listed(date="2027-03-05") == []


def test_every_field_round_trips(calendar):
    given = {"title": "x'); --\n- evt_9: 🎉", "attendees": ["Zoë", '"a"'], "description": "{0}\r\n"}
    calendar.create(**given)
    (event,) = calendar.ask("list_events")["events"]
    assert event.items() >= given.items()
    assert len(calendar.text.splitlines()) == 2


def test_a_stale_relative_date_is_replaced_by_the_iso_date(gateway, calendar):
    calendar.create(date="2020-01-02", title="Long ago")
    gateway.sql("UPDATE gateway_office_events SET typed_date = 'tomorrow' WHERE title = 'Long ago'")
    assert calendar.listed("date") == ["2020-01-02"]


def test_concurrent_events_get_unique_ids_and_are_listed_in_pages(calendar):
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda _: calendar.create(), range(PAGE_SIZE + 1)))
    assert sum(not event["conflicts"] for event in created) == 1
    first_page = calendar.listed()
    assert calendar.text.endswith(f"And 1 more: ask with offset {PAGE_SIZE}.")
    assert first_page + calendar.listed(offset=PAGE_SIZE) == [
        f"evt_{n + 1}" for n in range(PAGE_SIZE + 1)
    ]


def test_anonymous_callers_cannot_fill_the_disk(gateway):
    shared = Calendar(gateway, None)
    for large in ({"title": "x" * 501}, {"description": "x" * 10_001}, {"attendees": [""] * 101}):
        assert shared.create(**large) is None
        assert "at most" in shared.text
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda _: shared.create(date="2030-01-01"), range(12)))
    assert sum(event is not None for event in created) == 5
    assert shared.create() is None
    assert "full at 5 events" in shared.text
    shared.ask("delete_event", event_id="evt_5")
    assert shared.create(date="2030-01-01")["event_id"] == "evt_6"
