"""Who is listening on one link outside any call, and how much log each session wants."""

from gateway.backends.mcp.sessions.client_channel import ClientChannel, is_loud_enough
from gateway.core.context import RequestContext
from gateway.core.subscription import LIST_CHANGES, RESOURCE_UPDATES, Subscription
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.log_levels import LOG_LEVELS

_MAX_LEVELS = 10_000


class Subscribers:
    def __init__(self, *, is_shared: bool) -> None:
        self.subscriptions: set[Subscription] = set()
        self._levels: dict[str | None, str] = {}
        self.is_shared = is_shared

    def announce(self, message: JsonObject, size: int) -> set[object]:
        """Pass a change to those who asked for it. Returns the sessions that were told."""
        field = LIST_CHANGES.get(message["method"])
        uri = as_object(message.get("params")).get("uri")
        told: set[object] = set()
        for subscription in self.subscriptions:
            wanted, session = subscription.wanted, subscription.context.session
            is_wanted = wanted.get(field) if field else _is_under(uri, wanted.get(RESOURCE_UPDATES))
            if is_wanted and (session is None or session.id not in told):
                subscription.deliver(message, size)
                told.add(session and session.id)
        return told

    def overhear(self, message: JsonObject, size: int) -> None:
        """Pass on what belongs to no call, unless it could tell one caller of another's work."""
        if self.is_shared:
            return
        is_log = message["method"] == "notifications/message"
        for subscription in self.subscriptions:
            is_wanted = not is_log or is_loud_enough(message, self.level_of(subscription.context))
            if subscription.is_session_stream and is_wanted:
                subscription.deliver(message, size)

    def only_audience(self) -> ClientChannel | None:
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
        """Returns the level that the server must have to satisfy every session."""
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
    """An update may name a part of the resource that was subscribed to."""
    return isinstance(uri, str) and any(
        uri == wanted or uri.startswith((wanted.rstrip("/") + "/", wanted + "#", wanted + "?"))
        for wanted in subscribed or ()
    )
