"""Any MCP server as a category.

service -> pool -> link -> transport. The service translates between revisions, the pool keeps a
link for each caller, a link is one conversation with the server, and a transport moves its bytes.
"""
