"""The types that every layer shares: the request context, the principal, the call, the backend."""
