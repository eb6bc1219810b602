"""Authentication: agents, their keys, admins, and turning a credential into a principal."""
