"""Agents' rate limits: their store, reservations in the database, and each worker's limiter."""
