"""The audit trail: the call log, its usage statistics, and the log of operators' changes."""
