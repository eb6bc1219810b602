"""Decoding a text file that a user saved."""

_UNICODE = ("ascii", "utf-8-sig", "utf-16", "utf-32", "utf-8")
_REPORTED_NAMES = {"ascii": "utf-8", "cp1252": "windows-1252"}


def decode_text(raw: bytes, *, windows_1252: bool = False) -> tuple[str, str]:
    """Return the text and the name of its encoding, or raise `UnicodeError`.

    UTF-8 is read, and so are UTF-16 and UTF-32 with a byte order mark. Windows-1252 is a guess,
    since almost any bytes are valid in it, so allow it only where the user is told of the result.
    """
    import chardet  # late: only a process that reads a file needs it

    encodings = (*_UNICODE, "cp1252") if windows_1252 else _UNICODE
    detected = chardet.detect(
        raw,
        max_bytes=len(raw) + 1,
        include_encodings=encodings,
        no_match_encoding=encodings[-1],
        compat_names=False,
    )
    # chardet names no encoding for text with many control characters, such as a coloured log.
    encoding = detected["encoding"] or "utf-8"
    try:
        return raw.decode(encoding), _REPORTED_NAMES.get(encoding, encoding)
    except UnicodeError:
        if windows_1252 and encoding == "utf-8":
            return raw.decode("cp1252"), "windows-1252"
        raise
