"""The server side of MCP, on any transport: handshakes, sessions, batches and methods."""
