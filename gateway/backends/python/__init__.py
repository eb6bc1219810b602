"""The backend for categories that are written in Python."""
