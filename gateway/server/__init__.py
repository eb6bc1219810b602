"""Speaking MCP to clients, on any transport: handshakes, sessions, batches and methods."""
