"""A small public category with one private tool."""

from pydantic import BaseModel

from gateway import Caller, Category, Progress, Reply, ToolError

shop = Category("shop", "A fruit shop.", public=True)


class Quote(BaseModel):
    fruit: str
    cents: int


@shop.tool(read_only=True)
async def quote(fruit: str, count: int = 1) -> Reply[Quote]:
    """Price some fruit.

    Args:
        fruit: Its name.
        count: How many.
    """
    if fruit != "maçã":
        raise ToolError(f"There is no {fruit}.")
    return Reply(Quote(fruit=fruit, cents=40 * count), f"{count} {fruit}: {40 * count} cents.")


@shop.tool(private=True)
async def restock(caller: Caller, progress: Progress) -> str:
    """Fill both shelves."""
    progress(1, 2, "first shelf")
    progress(2, 2, "second shelf")
    return f"Restocked by {caller.agent}."
