"""Delivering the notifications of an upstream session that belong to no call."""

from gateway.backends.mcp.sessions.client_channel import ClientChannel, meets_log_level
from gateway.core.context import RequestContext
from gateway.core.subscription import LIST_CHANGES, RESOURCE_UPDATES, Subscription
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.log_levels import LOG_LEVELS

_MAX_LEVELS = 10_000


class Subscribers:
    """The subscriptions that share an upstream session, and each client session's log level."""

    def __init__(self, *, is_shared: bool) -> None:
        self.subscriptions: set[Subscription] = set()
        self._levels: dict[str | None, str] = {}
        self.is_shared = is_shared

    def publish_change(self, message: JsonObject, size: int) -> set[object]:
        """Deliver a change to its subscribers, and return the ids of the sessions notified."""
        field = LIST_CHANGES.get(message["method"])
        uri = as_object(message.get("params")).get("uri")
        notified: set[object] = set()
        for subscription in self.subscriptions:
            wanted, session = subscription.wanted, subscription.context.session
            is_wanted = wanted.get(field) if field else _is_under(uri, wanted.get(RESOURCE_UPDATES))
            if is_wanted and (session is None or session.id not in notified):
                subscription.deliver(message, size)
                notified.add(session and session.id)
        return notified

    def broadcast(self, message: JsonObject, size: int) -> None:
        """Deliver any other notification, unless it could reveal one caller's work to another."""
        if self.is_shared:
            return
        is_log = message["method"] == "notifications/message"
        for subscription in self.subscriptions:
            is_wanted = not is_log or meets_log_level(message, self.level_of(subscription.context))
            if subscription.is_session_stream and is_wanted:
                subscription.deliver(message, size)

    def sole_channel(self) -> ClientChannel | None:
        """Return a channel to the client if exactly one can be meant."""
        streams = [
            subscription for subscription in self.subscriptions if subscription.is_session_stream
        ]
        return (
            ClientChannel(streams[0].context) if len(streams) == 1 and not self.is_shared else None
        )

    def uris(self) -> set[str]:
        return {uri for one in self.subscriptions for uri in one.wanted.get(RESOURCE_UPDATES, ())}

    def level_of(self, context: RequestContext) -> str:
        return self._levels.get(_session_id(context), LOG_LEVELS[0])

    def set_level(self, context: RequestContext, level: str) -> str:
        """Set a session's level, and return the lowest that any session wants."""
        if len(self._levels) >= _MAX_LEVELS:
            del self._levels[next(iter(self._levels))]
        self._levels[_session_id(context)] = level
        return min(self._levels.values(), key=LOG_LEVELS.index)

    def end(self) -> None:
        for subscription in self.subscriptions:
            subscription.ended.set()


def _session_id(context: RequestContext) -> str | None:
    return context.session.id if context.session else None


def _is_under(uri: object, subscribed: list[str] | None) -> bool:
    """Return whether a URI is a subscribed resource or a part of one."""
    return isinstance(uri, str) and any(
        uri == wanted or uri.startswith((wanted.rstrip("/") + "/", wanted + "#", wanted + "?"))
        for wanted in subscribed or ()
    )
