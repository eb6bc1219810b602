"""Decoding a text file that a user saved."""

import json


def decode_text(raw: bytes) -> tuple[str, str]:
    """Return a UTF-8, UTF-16 or UTF-32 file's text and its encoding, or raise `UnicodeError`."""
    encoding = json.detect_encoding(raw)  # it reads only the first bytes, so any text will do
    return raw.decode(encoding), encoding
