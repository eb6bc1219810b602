"""The tools for proposals. A vote and a close each lock the proposal, so they never overlap."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, func, insert, select, true

from categories.events.fields import Id, LongText, PageSize, Title
from categories.events.settings import Settings
from categories.events.tables import find, lock, proposals, update_row, votes
from categories.events.views import (
    Choice,
    ClosedProposal,
    Outcome,
    Proposal,
    ProposalPage,
    ProposalStatus,
    ProposalSummary,
)
from gateway import Caller, Reply, ToolError, Transaction, upsert


async def list_proposals(
    db: Transaction,
    status: ProposalStatus | None = None,
    limit: PageSize = 20,
    cursor: Id | None = None,
) -> Reply[ProposalPage]:
    """List proposals with their tallies, newest first.

    Args:
        status: Only proposals that take votes (open), whose voting is over but whose outcome is
            not fixed yet (ended), or whose outcome is fixed (closed). Leave it out for all.
        limit: The most proposals on one page.
        cursor: The next_cursor of the page before.
    """
    now = datetime.now(UTC)
    matching = _with_status(status, now)
    query = select(proposals).where(matching).order_by(proposals.c.id.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(proposals.c.id < cursor)
    rows = (await db.execute(query)).all()
    page = ProposalPage(
        proposals=[ProposalSummary.of(row, now) for row in rows[:limit]],
        total=await _count(db, matching),
        next_cursor=rows[limit - 1].id if len(rows) > limit else None,
    )
    return Reply(page, page.text(f"{status} proposals" if status else "proposals", page.proposals))


async def get_proposal(proposal_id: Id, db: Transaction, caller: Caller) -> Reply[Proposal]:
    """Read one proposal, with its description, its tally and its outcome.

    Args:
        proposal_id: The proposal's id, from list_proposals or create_proposal.
    """
    row = await find(db, proposals, proposal_id)
    vote = await _vote_of(db, proposal_id, caller)
    proposal = Proposal.of(row, datetime.now(UTC), your_vote=vote)
    lines = [proposal.line(), f"Filed by {proposal.created_by or 'a caller with no key'}."]
    if caller.agent is not None:
        lines.append(f"Your vote: {vote or 'none'}.")
    if proposal.description:
        lines.append(f"Description: {proposal.description}")
    return Reply(proposal, "\n".join(lines))


async def create_proposal(
    title: Title, description: LongText, db: Transaction, caller: Caller, settings: Settings
) -> Reply[Proposal]:
    """File a proposal. Voting opens at once, and lasts for the gateway's voting period.

    Args:
        title: What is proposed, in one line.
        description: The details, and the reasons for it.
    """
    now = datetime.now(UTC)
    if caller.agent is None:
        anonymous = _with_status("open", now) & proposals.c.created_by.is_(None)
        if await _count(db, anonymous) >= settings.anonymous_proposals:
            raise ToolError(
                f"Callers with no key may have {settings.anonymous_proposals} proposals open in "
                "all. Send an agent key, or wait until a vote ends."
            )
    new = insert(proposals).values(
        title=title,
        description=description,
        created_by=caller.agent,
        created_at=now,
        voting_ends_at=now + timedelta(days=settings.voting_days),
        quorum=settings.quorum,
        votes_for=0,
        votes_against=0,
        votes_abstain=0,
    )
    proposal = Proposal.of((await db.execute(new.returning(proposals))).one(), now, your_vote=None)
    return Reply(proposal, f"Filed. {proposal.line()}")


async def vote_on_proposal(
    proposal_id: Id, choice: Choice, db: Transaction, caller: Caller
) -> Reply[Proposal]:
    """Vote on an open proposal. Each agent has one vote, and voting again replaces it.

    Args:
        proposal_id: The proposal's id, from list_proposals.
        choice: Your vote. An abstention counts towards the quorum only.
    """
    row = await lock(db, proposals, proposal_id)
    now = datetime.now(UTC)
    # The outcome is checked too, since the worker that fixed it may have a faster clock.
    if row.outcome is not None or now >= row.voting_ends_at:
        raise ToolError(f"Voting is over. {ProposalSummary.of(row, now).line()}")
    earlier = await _vote_of(db, proposal_id, caller)
    if earlier != choice:
        ballot = {"choice": choice, "cast_at": now}
        cast = upsert(db, votes).values(proposal_id=proposal_id, agent=caller.agent, **ballot)
        await db.execute(cast.on_conflict_do_update(index_elements=votes.primary_key, set_=ballot))
        tally = {f"votes_{choice}": proposals.c[f"votes_{choice}"] + 1}
        if earlier is not None:
            tally[f"votes_{earlier}"] = proposals.c[f"votes_{earlier}"] - 1
        row = await update_row(db, proposals, proposal_id, **tally)
    proposal = Proposal.of(row, now, your_vote=choice)
    replaced = f" (it was {earlier})" if earlier not in (None, choice) else ""
    return Reply(proposal, f"Your vote: {choice}{replaced}. {proposal.line()}")


async def close_proposal(proposal_id: Id, db: Transaction, caller: Caller) -> Reply[ClosedProposal]:
    """Fix the outcome of a proposal whose voting has ended. Repeating it changes nothing.

    Args:
        proposal_id: The proposal's id, from list_proposals with the status ended.
    """
    row = await lock(db, proposals, proposal_id)
    now = datetime.now(UTC)
    already_closed = row.outcome is not None
    if not already_closed:
        if now < row.voting_ends_at:
            raise ToolError(f"Voting has not ended. {ProposalSummary.of(row, now).line()}")
        row = await update_row(
            db, proposals, proposal_id, outcome=_outcome(row), closed_by=caller.agent, closed_at=now
        )
    closed = ClosedProposal.of(row, now, already_closed=already_closed)
    return Reply(closed, f"{'Already closed' if already_closed else 'Closed'}. {closed.line()}")


def _outcome(row: Row[Any]) -> Outcome:
    if row.votes_for + row.votes_against + row.votes_abstain < row.quorum:
        return "no_quorum"
    return "passed" if row.votes_for > row.votes_against else "rejected"


def _with_status(status: ProposalStatus | None, now: datetime) -> ColumnElement[bool]:
    undecided = proposals.c.outcome.is_(None)
    return {
        None: true(),
        "open": undecided & (proposals.c.voting_ends_at > now),
        "ended": undecided & (proposals.c.voting_ends_at <= now),
        "closed": ~undecided,
    }[status]


async def _count(db: Transaction, matching: ColumnElement[bool]) -> int:
    return await db.scalar(select(func.count()).select_from(proposals).where(matching)) or 0


async def _vote_of(db: Transaction, proposal_id: int, caller: Caller) -> Choice | None:
    own = select(votes.c.choice).filter_by(proposal_id=proposal_id, agent=caller.agent)
    choice: Choice | None = await db.scalar(own)
    return choice
