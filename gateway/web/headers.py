"""Decoding a request's headers, and finding the credential in them."""

from collections.abc import Mapping, Sequence


def credential_from(headers: Mapping[str, str]) -> str | None:
    """Prefer X-Agent-Key, since a proxy in front may use Authorization for itself."""
    key = headers.get("x-agent-key")
    return bearer_token(headers) if key is None else key.strip()


def bearer_token(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def decode_headers(fields: Sequence[tuple[bytes, bytes]]) -> dict[str, str]:
    try:
        headers = {name.decode(): value.decode() for name, value in fields}
        if len(headers) == len(fields):
            return headers
    except UnicodeError:
        pass
    headers = {}
    for raw_name, raw_value in fields:
        name, value = _as_text(raw_name), _as_text(raw_value)
        # Joined as HTTP defines it, so that two keys or two hosts are never mistaken for one.
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _as_text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeError:
        return raw.decode("latin-1")
