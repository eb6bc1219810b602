"""Run an agent over HTTP. No error names the URL or a header, since both may hold secrets."""

from gateway import jsontext
from gateway.audit.masking import MASK
from gateway.backends.runs.messages import RunRequest, answer
from gateway.backends.runs.runnable import Runnable
from gateway.config.models import AgentSection, Limits
from gateway.core.call import CheckedCall
from gateway.core.tool import ToolFailure
from gateway.http_client import HttpClient, HttpError
from gateway.jsontext import JsonObject, as_object

_MIN_SECRET_LENGTH = 8


class RemoteAgent(Runnable):
    """A runnable agent that is served at a URL."""

    def __init__(self, name: str, section: AgentSection, timeout: float, limits: Limits) -> None:
        metadata = {"version": section.version, "description": section.description}
        schemas = {"inputs": {"type": "object"}, "outputs": {"type": "object"}}
        super().__init__(name, section, timeout, metadata | schemas)
        self._section = section
        self._limits = limits

    async def perform(self, call: CheckedCall, request: RunRequest) -> JsonObject:
        if request.dry_run and not self._section.supports_dry_run:
            why = f"it might act. If it obeys dry_run, set agents.{self.name}.supports_dry_run"
            return answer("skipped", f"Dry run: the agent was not called, since {why}.")
        body = request.body | {"dry_run": True} if request.dry_run else request.body
        status, content = await self._post(call, jsontext.encode(body))
        try:
            reply = as_object(jsontext.decode(content, self._limits.nesting))
        except jsontext.NotJson:
            reply = {}
        problem = _find_problem(reply)
        if not problem and reply["decision"] == "failed":
            result = reply["result"] if status < 300 else None
            return answer("failed", self._mask_secrets(reply["reasoning"]), result)
        if status >= 300:
            raise ToolFailure("upstream_error", f"The agent answered with HTTP status {status}.")
        if problem:
            raise ToolFailure("upstream_error", f"The agent's answer cannot be used: {problem}.")
        return answer(reply["decision"], reply["reasoning"], reply["result"])

    async def _post(self, call: CheckedCall, body: bytes) -> tuple[int, bytes]:
        configured = {"content-type": "application/json", **self._section.headers}
        headers = {"x-run-id": call.id} | (call.trace or {})
        try:
            # Each run has its own connection: a stale one would fail a POST that cannot be retried.
            async with HttpClient(str(self._section.url), configured) as http:
                with await http.request("POST", headers, body) as response:
                    return response.status, await response.read(self._limits.body_bytes)
        except HttpError as error:
            raise self._failure(error) from None

    def _failure(self, error: HttpError) -> ToolFailure:
        match error.kind:
            case "tls":
                return ToolFailure("tool_unavailable", "TLS with the agent failed.")
            case "invalid" | "unreachable":
                message = f"The agent {error}. Check agents.{self.name}.url."
                return ToolFailure("tool_unavailable", message)
            case "too_large":
                limit = self._limits.body_bytes
                message = f"The agent's answer is over {limit} bytes (limits.body_bytes)."
            case "encoding":
                message = f"The agent {error}."
            case "disconnected":
                message = "The connection ended with no whole answer. The agent may have acted."
        return ToolFailure("upstream_error", message)

    def _mask_secrets(self, text: str) -> str:
        """Mask the header values, since a server that rejects a credential often repeats it."""
        for value in self._section.headers.values():
            for word in value.split():
                if len(word) >= _MIN_SECRET_LENGTH:
                    text = text.replace(word, MASK)
        return text


def _find_problem(reply: JsonObject) -> str | None:
    if not reply.keys() >= {"success", "result", "decision", "reasoning"}:
        return "it must be a JSON object with success, result, decision and reasoning"
    if reply["decision"] not in ("acted", "skipped", "failed"):
        return "'decision' must be acted, skipped or failed"
    if reply["success"] is not (reply["decision"] != "failed"):
        return "'success' must be true, or false when the decision is failed"
    if not isinstance(reply["result"], dict | None):
        return "'result' must be an object"
    return None if isinstance(reply["reasoning"], str) else "'reasoning' must be a string"
