"""Human approval of calls: holding a call, storing the approval, deciding it, and the webhook."""
