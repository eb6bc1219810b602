"""The base of every route that agents use: a caller is admitted before anything is served."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any

from starlette.types import Receive, Scope, Send

from gateway.core.context import RequestContext
from gateway.locales import choose_locale
from gateway.pipeline.failures import as_refusal
from gateway.protocol import envelope, revisions
from gateway.protocol.errors import Refusal
from gateway.runtime import Runtime
from gateway.web.bodies import Bodies
from gateway.web.callers import address_of, key_in
from gateway.web.exchange import ClientGone, Exchange


class AuthenticatedRoute(ABC):
    """A plain ASGI app. Subclasses say what is behind it, and how a refusal is worded there."""

    entrance: str

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        """The category that the caller must be allowed into, if any."""
        return None

    @abstractmethod
    async def serve(self, runtime: Runtime, exchange: Exchange, context: RequestContext) -> None:
        """Answer an admitted caller, or raise a Refusal."""

    async def refuse(
        self,
        runtime: Runtime,
        exchange: Exchange,
        context: RequestContext,
        refusal: Refusal,
        payload: Any,
    ) -> None:
        """Record and send a refusal. `payload` is what could be read from the body's start."""
        refused = await runtime.dispatcher.refuse(context, refusal, payload)
        await exchange.respond(refused.status, refused.body, retry_after=refused.retry_after)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        runtime: Runtime = scope["state"]["runtime"]
        settings = runtime.settings
        exchange = Exchange(scope, receive, send)
        headers = exchange.headers
        context = RequestContext(
            self.entrance,
            self.category(scope, runtime),
            credential=key_in(headers),
            address=address_of(scope, settings.http.trusted_proxies),
            locale=choose_locale(headers.get("accept-language"), settings.locale),
            headers=headers,
            logged=exchange.logged,
            until_disconnected=exchange.closed,
            revision=revisions.if_supported(headers.get("mcp-protocol-version")),
            client=headers.get("user-agent"),
        )
        try:
            await runtime.pipeline.admit(context)
            await self.serve(runtime, exchange, context)
        except ClientGone:
            pass
        except Exception as error:  # noqa: BLE001 - a check that fails denies
            refusal = as_refusal(error, "the gateway")
            payload = envelope.parse_partial(await exchange.start_of_body())
            await self.refuse(runtime, exchange, context, refusal, payload)
        finally:
            exchange.finish()


def read_json(runtime: Runtime, exchange: Exchange, context: RequestContext) -> Awaitable[Any]:
    bodies: Bodies = exchange.scope["state"]["bodies"]
    return bodies.read_json(exchange, context.principal.agent, runtime.settings.limits)
