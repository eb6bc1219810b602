"""Shared test helpers: real gateway processes, their databases, and waiting."""

from tests.support.gateway import UNLIMITED, Agent, Gateway
from tests.support.messages import MODERN, REVISIONS
from tests.support.system import ROOT, eventually, free_port, run_async

__all__ = [
    "MODERN",
    "REVISIONS",
    "ROOT",
    "UNLIMITED",
    "Agent",
    "Gateway",
    "eventually",
    "free_port",
    "run_async",
]
