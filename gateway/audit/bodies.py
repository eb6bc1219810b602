"""Arguments and results as the log keeps them: JSON text, masked and then cut."""

from typing import Any

from gateway import jsontext
from gateway.audit.masking import MASK, Masker, may_hold_secret

ANONYMOUS_BODY_BYTES = 1024

Body = tuple[str | None, bool, bool]  # text, masked, cut
NO_BODY: Body = (None, False, False)


def stored_body(value: Any, most_bytes: int, masker: Masker) -> Body:
    if value is None:
        return NO_BODY
    shortened = False
    try:
        encoded = original = jsontext.encode(value)
        if masker.secrets or may_hold_secret(encoded):
            encoded = jsontext.encode(masker.mask(value, most_bytes))
            shortened = masker.truncated
    except (RecursionError, UnicodeError):
        return f'"{MASK}"', True, False  # what cannot be inspected is not kept
    if len(encoded) <= most_bytes:
        return encoded.decode(), encoded != original, shortened
    kept = encoded[:most_bytes]
    return kept.decode(errors="ignore"), not original.startswith(kept), True
