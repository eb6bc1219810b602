"""Categories that are written in Python."""
