"""Runnable agents: the service behind /run, and the record of each run."""
