"""The call log: what goes into a row, writing it before the answer, and reading it back."""
