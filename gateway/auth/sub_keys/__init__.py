"""Sub-keys: short-lived, narrower credentials that an agent issues to its helpers."""
