"""The one path that every call takes, so that no entry point can skip a check."""

from gateway.pipeline.pipeline import Pipeline

__all__ = ["Pipeline"]
