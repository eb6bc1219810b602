"""An operator's questions about grants and logged calls, for the command line and the console."""
