"""A runnable agent that closes ended proposals, using only the category's tools."""

from collections import Counter

from pydantic import BaseModel, Field

from categories.events.views import ClosedProposal, ProposalPage, ProposalSummary
from gateway import Act, Agent, Reply, Run, Skip

_PAGE_SIZE = 100


class Orders(BaseModel):
    close_at_most: int = Field(
        default=500, ge=1, le=10_000, description="The most proposals to close in this run."
    )


class Report(BaseModel):
    closed: list[ProposalSummary] = Field(description="The proposals that this run closed.")
    left_to_close: int = Field(description="How many have ended and await another run.")
    open: list[ProposalSummary] = Field(description=f"The newest {_PAGE_SIZE} that take votes.")
    open_count: int


class CeoAgent(Agent[Orders, Report]):
    """The built-in agent that closes proposals whose voting has ended."""

    version = "1.0.0"
    description = "Closes the proposals whose voting has ended, and reports those that are open."
    inputs = Orders
    outputs = Report
    grants = ("events/list_proposals", "events/close_proposal")

    async def evaluate(self, run: Run, inputs: Orders) -> Act | Skip[Report]:
        page = await _list(run, "ended")
        if not page.total:
            return _nothing_to_close(await _report(run, [], 0))
        self._ended = page.proposals
        while page.next_cursor and len(self._ended) < inputs.close_at_most:
            page = await _list(run, "ended", page.next_cursor)
            self._ended += page.proposals
        return Act(f"Voting has ended on {_proposals(page.total)}, which should be closed.")

    async def execute(self, run: Run, inputs: Orders) -> Reply[Report] | Skip[Report]:
        closed: list[ProposalSummary] = []
        for proposal in self._ended[: inputs.close_at_most]:
            result = await run.call("events/close_proposal", proposal_id=proposal.proposal_id)
            now_closed = ClosedProposal.model_validate(result)
            if not now_closed.already_closed:  # otherwise another run closed it first
                closed.append(now_closed)
        report = await _report(run, closed, (await _list(run, "ended")).total)
        if not closed:
            return _nothing_to_close(report)
        outcomes = Counter(proposal.outcome for proposal in closed)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        left = f", leaving {report.left_to_close} for the next run" if report.left_to_close else ""
        done = f"Closed {_proposals(len(closed))} whose voting had ended ({counts}){left}"
        return Reply(report, f"{done}; {_still_open(report)}.")


async def _list(run: Run, status: str, cursor: int | None = None) -> ProposalPage:
    page = await run.call("events/list_proposals", status=status, limit=_PAGE_SIZE, cursor=cursor)
    return ProposalPage.model_validate(page)


async def _report(run: Run, closed: list[ProposalSummary], left: int) -> Report:
    page = await _list(run, "open")
    return Report(closed=closed, left_to_close=left, open=page.proposals, open_count=page.total)


def _nothing_to_close(report: Report) -> Skip[Report]:
    return Skip(f"No proposal needed closing; {_still_open(report)}.", report)


def _still_open(report: Report) -> str:
    return f"voting is open on {_proposals(report.open_count)}"


def _proposals(count: int) -> str:
    return f"{count} proposal{'' if count == 1 else 's'}"
