"""Everything in this backend that depends on a protocol era.

The legacy era is the revisions with `initialize`, and the modern era is 2026-07-28. `clients` says
what a client of each era supports, `legacy` and `modern` implement an upstream session in each, and
`negotiation` chooses between them. `bridge` and `responder` translate where the two sides differ.
"""
