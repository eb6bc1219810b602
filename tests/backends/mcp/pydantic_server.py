"""A stdio server on the official Python SDK, whose tool returns the values that it was given."""

import json
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

server = MCPServer("pydantic")


class Options(BaseModel):
    depth: int = 1


@server.tool()
def find(
    word: Annotated[str, Field(pattern=r"^\w+$")] = "a",
    limit: int = 10,
    exact: bool = False,
    tags: list[str] | None = None,
    ids: set[int] | None = None,
    options: Options | None = None,
) -> str:
    return json.dumps([word, limit, exact, tags, sorted(ids or ()), options and options.depth])


if __name__ == "__main__":
    server.run()
