"""The result models for events and proposals, each with an equivalent text form."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field
from sqlalchemy import Row

EventStatus = Literal["upcoming", "active", "past"]
ProposalStatus = Literal["open", "ended", "closed"]
Choice = Literal["for", "against", "abstain"]
Outcome = Literal["passed", "rejected", "no_quorum"]


class EventSummary(BaseModel):
    event_id: int
    title: str
    status: EventStatus
    starts_at: datetime
    ends_at: datetime
    timezone: str
    location: str
    capacity: int | None
    attendees: int

    @classmethod
    def of(cls, row: Row[Any], now: datetime, **more: object) -> Self:
        zone = ZoneInfo(row.timezone)
        status = "upcoming" if now < row.starts_at else "active" if now < row.ends_at else "past"
        local = {
            "starts_at": row.starts_at.astimezone(zone),
            "ends_at": row.ends_at.astimezone(zone),
        }
        return cls.model_validate(
            {**row._asdict(), **local, **more, "event_id": row.id, "status": status}
        )

    def line(self) -> str:
        when = f"{_time(self.starts_at)} to {_time(self.ends_at)} ({self.timezone})"
        where = f", at {self.location}" if self.location else ""
        places = "no limit" if self.capacity is None else f"capacity {self.capacity}"
        return (
            f'Event {self.event_id} "{self.title}": {self.status}, {when}{where}; '
            f"{self.attendees} attending, {places}."
        )


class Event(EventSummary):
    description: str
    created_by: str
    attending: bool = Field(description="Whether the caller has a place.")


class Tally(BaseModel, serialize_by_alias=True):
    in_favour: int = Field(alias="for")
    against: int
    abstain: int


class ProposalSummary(BaseModel):
    proposal_id: int
    title: str
    status: ProposalStatus
    voting_ends_at: datetime
    quorum: int
    tally: Tally
    outcome: Outcome | None

    @classmethod
    def of(cls, row: Row[Any], now: datetime, **more: object) -> Self:
        status = "closed" if row.outcome else "open" if now < row.voting_ends_at else "ended"
        tally = {"for": row.votes_for, "against": row.votes_against, "abstain": row.votes_abstain}
        return cls.model_validate(
            {**row._asdict(), **more, "proposal_id": row.id, "status": status, "tally": tally}
        )

    def line(self) -> str:
        state = {
            "open": f"open for votes until {_time(self.voting_ends_at)}",
            "ended": f"voting ended at {_time(self.voting_ends_at)}, not closed yet",
            "closed": f"closed with the outcome {self.outcome}",
        }[self.status]
        tally = self.tally
        return (
            f'Proposal {self.proposal_id} "{self.title}": {state}; {tally.in_favour} for, '
            f"{tally.against} against, {tally.abstain} abstain, quorum {self.quorum}."
        )


class Proposal(ProposalSummary):
    description: str
    created_by: str | None = Field(description="Null if it was filed with no key.")
    created_at: datetime
    closed_at: datetime | None
    your_vote: Choice | None


class ClosedProposal(ProposalSummary):
    already_closed: bool


class Page(BaseModel):
    total: int = Field(description="How many match, on all pages.")
    next_cursor: int | None

    def text(self, what: str, entries: Sequence[EventSummary | ProposalSummary]) -> str:
        if not entries:
            return f"There are no {'more ' if self.total else ''}{what}."
        lines = [f"{len(entries)} of {self.total} {what}:", *(f"- {e.line()}" for e in entries)]
        if self.next_cursor is not None:
            lines.append(f"For the next page, call again with cursor {self.next_cursor}.")
        return "\n".join(lines)


class EventPage(Page):
    events: list[EventSummary]


class ProposalPage(Page):
    proposals: list[ProposalSummary]


def _time(time: datetime) -> str:
    return time.isoformat(timespec="seconds")
