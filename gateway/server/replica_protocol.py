"""The mailbox addresses, message keys and signing purposes that replicas exchange.

Never change these values, even where the code now uses another word: during a rolling upgrade,
replicas of the last release send and expect them.
"""

from gateway.jsontext import JsonObject

# Prefixes of mailbox addresses. That of a session's stream is in core/subscription.py.
CANCELLATION_PREFIX = "cancel:"
LATE_LIST_PREFIX = "late:"
RESOURCE_SUBSCRIPTION_PREFIX = "standing:"
RESPONSE_PREFIX = "response:"
SSE_PREFIX = "sse:"  # the keys of its messages are in forwarding.py

# Keys of mailbox messages.
CANCELLED_AT = "at"
UNSUBSCRIBED_AT = "unsubscribed_at"
LIVENESS_CHECK = "roll call"  # sent to a session's stream; the value is the address to reply to
LATE_LIST_CLIENT = "client"
LATE_LIST_METHOD = "method"

END_STREAM: JsonObject = {"end": True}

# Purposes of signed tokens.
SESSION_PURPOSE = "session"
SERVER_REQUEST_PURPOSE = "question"
SSE_PURPOSE = "sse"
