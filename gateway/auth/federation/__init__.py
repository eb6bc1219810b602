"""People and workloads whose identity another party vouches for: `[sign_in]` and `[issuers]`.

`provider` verifies a JWT with the keys in `key_set`. `match` turns its claims into roles, and
`identities` finds its agent. `registry` joins these for one worker, and `authenticator` accepts
JWTs as bearer tokens. PyJWT is imported only once a provider is configured.
"""
