"""Benchmarks of the gateway and of other MCP servers. docs/performance.md gives the method."""
