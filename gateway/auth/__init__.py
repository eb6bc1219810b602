"""Who a caller is and what it may do: agents, keys, grants, and the decision."""
