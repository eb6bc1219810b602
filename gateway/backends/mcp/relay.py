"""Carrying one call over a link, in whichever of the four pairings of eras it falls."""

from collections.abc import Mapping
from contextlib import suppress

from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.compat.input_rounds import request_in_rounds
from gateway.backends.mcp.pagination import whole_list
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.connector import AGENT_HEADER
from gateway.backends.mcp.sessions.pool import PoolEntry
from gateway.backends.mcp.sessions.session import UpstreamSession
from gateway.backends.mcp.tasks import TaskOwners
from gateway.config.upstream import UpstreamSection
from gateway.core.call import Answer, CheckedCall
from gateway.core.context import RequestContext
from gateway.core.tool import ToolFailure
from gateway.jsontext import JsonObject, as_object, without
from gateway.protocol import modern, revisions
from gateway.protocol.errors import RemoteError, unknown_method
from gateway.protocol.log_levels import LOG_LEVELS, checked_level
from gateway.protocol.methods import LISTS


class Relay:
    def __init__(self, section: UpstreamSection, tasks: TaskOwners) -> None:
        self._section = section
        self._tasks = tasks

    async def carry(
        self,
        call: CheckedCall,
        audience: ClientChannel,
        headers: Mapping[str, str],
        line: PoolEntry,
    ) -> JsonObject:
        link, context = line.link, call.context
        same_era = link.is_modern == audience.is_modern
        params = translate.request_params(
            call.params, modern=link.is_modern, same_era=same_era, roots=self._section.roots
        )
        if call.arguments:
            params["arguments"] = call.arguments
        if self._section.send_agent_name and (agent := context.principal.agent):
            params["_meta"] = params.get("_meta", {}) | {translate.META_AGENT: agent}
            headers = {**headers, AGENT_HEADER: agent}
        if call.trace:
            params["_meta"] = without(params.get("_meta", {}), "tracestate") | call.trace
            headers = {**headers, **call.trace}
        if link.is_modern and call.state and "upstream" in call.state:
            params["requestState"] = call.state["upstream"]
        audience.log_level = log_level_of(call, link)
        if audience.is_modern and not same_era and audience.log_level:
            await _hear_at_least(link, audience.log_level)
        if call.method not in modern.TAKES_INPUT:
            result = await self._other_method(call, line, params, audience, headers)
            return result if audience.is_modern or same_era else translate.result_for_legacy(result)
        if link.router.roots.is_owed:
            await link.router.roots.make_up(audience)
        if link.is_modern and not same_era:
            return await request_in_rounds(link, call.method, params, audience, headers)
        result = await link.request(call.method, params, audience, headers)
        if same_era and ("task" in result or "taskId" in result):
            await self._tasks.note(context, result)
        return result

    async def _other_method(
        self,
        call: CheckedCall,
        line: PoolEntry,
        params: JsonObject,
        audience: ClientChannel,
        headers: Mapping[str, str],
    ) -> JsonObject:
        link, context, method = line.link, call.context, call.method
        if method == "logging/setLevel":
            return await _set_level(link, context, params)
        if method in ("resources/subscribe", "resources/unsubscribe"):
            return await line.subscriptions.forward(method, params, audience)
        if method.startswith("tasks/") and link.is_modern != audience.is_modern:
            raise unknown_method(method)
        if method in LISTS:
            most = self._section.max_answer_bytes
            listed = await whole_list(link, method, params, audience, headers, most)
            return await self._tasks.own_part(context, listed) if method == "tasks/list" else listed
        if method.startswith("tasks/"):
            await self._tasks.require(context, params.get("taskId"))
        return await link.request(method, params, audience, headers)

    def answer(self, call: CheckedCall, result: JsonObject) -> Answer:
        if (
            result.get("resultType") != "input_required"
            or call.context.revision != revisions.MODERN
        ):
            return Answer(result, "tool_error" if result.get("isError") is True else "ok")
        methods = [
            as_object(q).get("method") for q in as_object(result.get("inputRequests")).values()
        ]
        if "roots/list" in methods and not self._section.roots:
            message = "It asked for roots, which pass only to an upstream with roots = true."
            raise ToolFailure("tool_error", message)
        state = {"upstream": result["requestState"]} if "requestState" in result else {}
        return Answer(result, "input_required", state=state)


def log_level_of(call: CheckedCall, link: UpstreamSession | None) -> str | None:
    """A 2026-07-28 client hears no log unless it asks; an older one hears all until it asks."""
    if call.context.revision != revisions.MODERN:
        return link.listeners.level_of(call.context) if link and call.context.stream else None
    level = as_object(call.params.get("_meta")).get(revisions.META_LOG_LEVEL)
    return None if level is None else checked_level(level)


def url_elicitations(error: JsonObject) -> Answer | None:
    """The retired error that sends a person to a URL, as the `input_required` that replaced it."""
    listed = as_object(error.get("data")).get("elicitations")
    if error.get("code") != translate.URL_ELICITATION_REQUIRED or not isinstance(listed, list):
        return None
    questions = {
        f"elicitation-{number}": translate.question_for_modern("elicitation/create", as_object(one))
        for number, one in enumerate(listed, start=1)
    }
    result = {"resultType": "input_required", "inputRequests": questions}
    return Answer(result, "input_required", state={})


async def _set_level(
    link: UpstreamSession, context: RequestContext, params: JsonObject
) -> JsonObject:
    lowest = link.listeners.set_level(context, checked_level(params.get("level")))
    if link.is_modern:
        return {}
    result = await link.request("logging/setLevel", params | {"level": lowest})
    link.log_level = lowest
    return result


async def _hear_at_least(link: UpstreamSession, level: str) -> None:
    is_enough = link.log_level and LOG_LEVELS.index(link.log_level) <= LOG_LEVELS.index(level)
    if link.offers("logging") is not None and not is_enough:
        link.log_level = level
        with suppress(RemoteError):
            await link.request("logging/setLevel", {"level": level})
