"""The aggregate endpoint, `POST /mcp`: all that a caller may use, as one MCP server."""
