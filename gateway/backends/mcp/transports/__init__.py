"""Reaching a server by HTTP: the two transports of MCP, and the client beneath them."""
