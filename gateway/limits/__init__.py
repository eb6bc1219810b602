"""Rate limits: per agent in the database, and per address in a worker's memory."""
