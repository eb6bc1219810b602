"""What stands behind a category: the interface that the pipeline calls, and the Python kind."""
