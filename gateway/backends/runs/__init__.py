"""Runnable agents: the backend for /run, and the stored runs."""
