"""The HTTP entry point: the ASGI app, its routes and its middleware."""
