"""Sessions with an upstream, the pool that keeps them, and the routing of their messages."""
