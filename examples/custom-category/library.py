"""A lending library: anyone may see what is on loan, and agents with a grant may borrow."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import Column, Date, MetaData, Table, Text, delete, select, update

from gateway import Caller, Category, DeletedAgent, Reply, ToolError, Transaction, upsert

tables = MetaData()
loans = Table(
    "library_loans",
    tables,
    Column("title", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("due", Date, nullable=False),
)

Title = Annotated[str, Field(min_length=1, max_length=200, description="The book's title.")]


class Settings(BaseModel):
    loan_days: Annotated[int, Field(gt=0, le=365)] = 14


class Loan(BaseModel):
    title: str
    due: date


category = Category("library", "Borrow books.", public=True, settings=Settings, tables=tables)


@category.tool(read_only=True)
async def list_loans(db: Transaction) -> list[Loan]:
    """List the books that are on loan, soonest due first."""
    rows = await db.execute(select(loans).order_by(loans.c.due, loans.c.title))
    return [Loan(title=row.title, due=row.due) for row in rows]


@category.tool(private=True)
async def borrow(title: Title, caller: Caller, settings: Settings, db: Transaction) -> Reply[Loan]:
    """Borrow a book."""
    due = datetime.now(UTC).date() + timedelta(days=settings.loan_days)
    # One statement, so that of two agents who ask at once only one gets the book.
    lend = upsert(db, loans).values(title=title, agent=caller.agent, due=due)
    if not (await db.execute(lend.on_conflict_do_nothing())).rowcount:
        raise ToolError(f"{title} is already on loan.")
    return Reply(Loan(title=title, due=due), f"{title} is yours until {due}.")


@category.tool(private=True)
async def give_back(title: Title, caller: Caller, db: Transaction) -> str:
    """Return a book that you borrowed."""
    own_loan = delete(loans).where(loans.c.title == title, loans.c.agent == caller.agent)
    if not (await db.execute(own_loan)).rowcount:
        raise ToolError(f"You have not borrowed {title}.")
    return f"{title} is back on the shelf."


@category.on_agent_deleted
async def keep_loans(db: Transaction, agent: DeletedAgent) -> None:
    """The books are still out, but not with a later agent of the same name."""
    await db.execute(update(loans).where(loans.c.agent == agent.name).values(agent=agent.alias))
