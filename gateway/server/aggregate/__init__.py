"""`POST /mcp`: all that a caller may use, as one server. Each request goes on to one category."""
