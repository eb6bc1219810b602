"""The backend that serves an upstream MCP server as a category.

A call goes backend -> relay -> upstream -> pool -> session -> transport. The pool keeps a session
for each caller, and a transport moves a session's bytes. Whatever depends on the protocol era of
the client or of the upstream is in `compat`.
"""
