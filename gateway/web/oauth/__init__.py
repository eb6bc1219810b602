"""The OAuth routes and pages. `auth/oauth/` has their rules. Only `paths` is always imported."""
