"""The routes that take an admin token: the pages and the API under /admin, and /metrics."""
