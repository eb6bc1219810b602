"""The API for writing categories and runnable agents. Import these names from `gateway`."""
