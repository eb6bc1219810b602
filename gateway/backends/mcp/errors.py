"""The ways an upstream can fail. No message contains its URL, headers or command line."""


class UpstreamError(Exception):
    """A failure of an upstream, whose message completes the sentence "The upstream server ..."."""


class UnreachableError(UpstreamError):
    """The upstream could not be reached, so nothing was sent."""


class RejectedError(UpstreamError):
    """The upstream did not understand the request. It may need another revision or transport."""


class SessionExpiredError(UpstreamError):
    """The upstream no longer knows the session, so it did not run the request."""


def too_large(max_bytes: int) -> UpstreamError:
    return UpstreamError(f"sent more than {max_bytes} bytes in one answer (max_answer_bytes)")
