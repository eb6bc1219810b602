"""Translation between the protocol revisions of a client and an upstream."""
