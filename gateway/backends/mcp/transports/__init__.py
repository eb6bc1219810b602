"""The MCP transports towards an upstream: stdio, Streamable HTTP and legacy HTTP+SSE."""
