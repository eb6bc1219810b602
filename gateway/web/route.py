"""The base of every route that agents use: a caller is admitted before anything is served."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway.config.client_options import ClientOptions
from gateway.core.answer_memory import AnswerMemory
from gateway.core.context import RequestContext
from gateway.locales import choose_locale
from gateway.pipeline.failures import as_refusal
from gateway.protocol import envelope, revisions
from gateway.protocol.errors import Reason, Refusal
from gateway.runtime import Runtime
from gateway.web.addresses import client_address
from gateway.web.body_reader import BodyReader
from gateway.web.exchange import HttpExchange
from gateway.web.headers import credential_from


class AuthenticatedRoute(ABC):
    """An ASGI app that authenticates a request. Subclasses serve it and format its refusals."""

    entrance: str
    takes_options = False  # whether the URL's query holds client options

    def category(self, scope: Scope, runtime: Runtime) -> str | None:
        """Return the category that the caller needs access to, if any."""
        return None

    @abstractmethod
    async def serve(
        self, runtime: Runtime, exchange: HttpExchange, context: RequestContext
    ) -> None:
        """Respond to an admitted caller, or raise a Refusal."""

    async def refuse(
        self,
        runtime: Runtime,
        exchange: HttpExchange,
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
        exchange = HttpExchange(scope, receive, send)
        headers = exchange.headers
        context = RequestContext(
            self.entrance,
            self.category(scope, runtime),
            credential=credential_from(headers),
            address=client_address(scope, settings.http.trusted_proxies),
            locale=choose_locale(headers.get("accept-language"), settings.locale),
            headers=headers,
            logged=exchange.logged,
            until_disconnected=exchange.closed,
            revision=revisions.if_supported(headers.get("mcp-protocol-version")),
            client=headers.get("user-agent"),
        )
        try:
            if self.takes_options:
                context.options = settings.clients
                if query := scope.get("query_string"):
                    context.options = _with_query(settings.clients, query)
            await runtime.pipeline.admit(context)
            if context.principal.agent is None and settings.oauth_enabled:
                _require_sign_in(context)
            context.answer_memory = exchange.answer_memory = AnswerMemory(
                scope["state"]["answer_budget"],
                context.principal.agent,
                settings.limits.answer_bytes_in_flight,
            )
            await self.serve(runtime, exchange, context)
            if exchange.has_unsent_body:
                await exchange.flush()
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:  # a check that fails denies
            if isinstance(error, Exception):
                refusal = as_refusal(error, "the gateway")
            elif interruption := runtime.pipeline.cutoff.claim():
                refusal = interruption
            else:
                raise
            start = await exchange.read_body_prefix()
            payload, context.payload_cut = envelope.parse_refused(start, settings.limits.nesting)
            await self.refuse(runtime, exchange, context, refusal, payload)
        finally:
            exchange.finish()


def _require_sign_in(context: RequestContext) -> None:
    """Refuse the aggregate endpoint, since a client that is answered there never signs in."""
    if context.category is None and context.entrance in ("mcp", "sse"):
        raise Refusal(Reason.UNAUTHENTICATED, "Sign in with OAuth, or send an agent key.")


def _with_query(defaults: ClientOptions, query: bytes) -> ClientOptions:
    try:
        return defaults.updated(dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)))
    except ValueError as error:
        raise Refusal(Reason.INVALID_REQUEST, f"Invalid option in the URL, {error}.") from None


def read_json(runtime: Runtime, exchange: HttpExchange, context: RequestContext) -> Awaitable[Any]:
    reader: BodyReader = exchange.scope["state"]["body_reader"]
    return reader.read_json(exchange, context.principal.agent, runtime.settings.limits)
