"""Arguments and results as the log stores them: JSON text, masked and then truncated."""

from typing import Any

from gateway import jsontext
from gateway.audit.masking import MASK, Masker, may_hold_secret

ANONYMOUS_BODY_BYTES = 1024

Body = tuple[
    str | None, bool, bool
]  # the text, whether it was masked, and whether it was truncated
NO_BODY: Body = (None, False, False)


def stored_body(value: Any, max_bytes: int, masker: Masker) -> Body:
    if value is None:
        return NO_BODY
    truncated = False
    try:
        encoded = original = jsontext.encode(value)
        if masker.secrets or may_hold_secret(encoded):
            encoded = jsontext.encode(masker.mask(value, max_bytes))
            truncated = masker.truncated
    except (RecursionError, UnicodeError):
        return f'"{MASK}"', True, False  # what cannot be inspected is not kept
    if len(encoded) <= max_bytes:
        return encoded.decode(), encoded != original, truncated
    kept = encoded[:max_bytes]
    return kept.decode(errors="ignore"), not original.startswith(kept), True
