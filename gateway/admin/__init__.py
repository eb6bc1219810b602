"""Operators' use cases, one module for each subject.

The command line, the admin API and the console's pages reach everything that an operator can change
through this package, and import-linter holds them to it. Where a use case is a single storage
function, its module exports that function unwrapped. The logs (calls, runs, changes and usage) are
read-only, so the entry points query them directly.

This file imports nothing, so that a command loads only the subject that it needs.
"""
