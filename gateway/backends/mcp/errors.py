"""How an upstream can fail. A fault's words never hold its URL, headers or command line."""


class UpstreamError(Exception):
    """Worded to follow "the upstream server"."""


class Unreachable(UpstreamError):
    """Nothing was sent."""


class Rejected(UpstreamError):
    """It did not understand the request, which may mean another revision or transport."""


class SessionExpired(UpstreamError):
    """It has forgotten the session, and so did not run the request."""


def too_large(most: int) -> UpstreamError:
    return UpstreamError(f"sent more than {most} bytes in one answer (max_answer_bytes)")
