"""Fault injection against two replicas behind nginx, under load. See docs/reliability.md."""
