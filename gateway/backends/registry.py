"""Every kind of backend. The catalog builds whatever they find in the settings."""

from gateway.backends.mcp.loader import mcp_backends
from gateway.backends.python.loader import python_backends
from gateway.backends.runs.loader import run_backends
from gateway.backends.spec import BackendKind

BACKEND_KINDS: tuple[BackendKind, ...] = (python_backends, mcp_backends, run_backends)
