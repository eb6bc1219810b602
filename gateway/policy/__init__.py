"""Authorization: stored grants, their argument rules, and the decision for a call."""
