"""Pinning: noticing when an upstream changes its tools, and holding them until that is accepted.

A tool can have several definitions at once, since a server may tell callers apart. So what is kept
is a set of definitions, each accepted or not, and for each kind of caller its latest list.
"""
