"""Grants and argument rules, and the decision that they give for a call."""
