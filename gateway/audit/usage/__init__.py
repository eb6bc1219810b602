"""Totals of the call log, kept ready so that any period is quick. See docs/analytics.md."""
