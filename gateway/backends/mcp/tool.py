"""Validating arguments against an upstream tool's input schema."""

import hashlib
import logging
from functools import cached_property
from itertools import islice
from typing import Any

import jsonschema_rs

from gateway.backends.mcp import schema_cost
from gateway.backends.mcp.compat.clients import era_of
from gateway.backends.mcp.schema_defaults import Defaults
from gateway.core import argument_errors as problems
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject, as_object, canonical
from gateway.protocol import param_headers
from gateway.protocol.errors import quoted

logger = logging.getLogger("gateway.upstreams")


class UpstreamTool(Tool):
    """A tool of an upstream, with its definition exactly as received."""

    def __init__(self, definition: JsonObject) -> None:
        self.name = definition["name"]
        self.definition = definition
        hints = as_object(definition.get("annotations"))
        self.read_only = hints.get("readOnlyHint") is True
        self.writes = hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True
        self._schema = as_object(definition.get("inputSchema"))
        # The arguments to repeat in HTTP headers, or None if an `x-mcp-header` is not valid.
        self.header_params = param_headers.read_annotations(self._schema)
        self._has_references = schema_cost.has_references(self._schema)
        self._defaults = Defaults(self._schema)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(canonical(self.definition)).hexdigest()

    @cached_property
    def _validator(self) -> Any:
        try:
            return jsonschema_rs.validator_for(
                self._schema, validate_formats=False, offline=True, mask="the value"
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            logger.warning(
                "The schema of %r does not compile, so only its server checks it, "
                "and a rule on its arguments denies: %r",
                self.name,
                quoted(str(error).partition("\n")[0]),
            )
            return None

    def check(self, arguments: JsonObject, context: RequestContext) -> JsonObject:
        if (
            self.header_params
            and era_of(context).sends_param_headers
            and context.checks_param_headers
            and context.headers is not None
        ):
            param_headers.check_headers(self.header_params, arguments, context.headers)
        if self.why_unvalidated(arguments):
            return arguments  # its server checks them
        try:
            if self._validator.is_valid(arguments):
                return arguments
            errors = list(islice(self._validator.iter_errors(arguments), 5))
        except ValueError:
            raise problems.invalid_arguments(self.name, ["they are nested too deeply."]) from None
        raise problems.invalid_arguments(self.name, map(self._explain, errors))

    def values(self, checked: JsonObject) -> JsonObject:
        """Add the defaults that the upstream will fill in, since rules must see them too."""
        return self._defaults.added_to(checked)

    def why_unvalidated(self, checked: JsonObject) -> str | None:
        if not isinstance(self.definition.get("inputSchema"), dict):
            return "the tool has no input schema"
        is_within_budget = self._is_within_budget(checked)
        if not is_within_budget and not self._is_within_budget({}):
            return "the tool's schema has an unusable $ref"
        if self._validator is None:
            return "the tool's schema does not compile"
        if not is_within_budget:
            return "the arguments are too large to be validated, or reach an unusable $ref"
        return None

    def may_be_absent(self, argument: str) -> bool:
        required = self._schema.get("required")
        is_required = isinstance(required, list) and argument in required
        return not is_required and argument not in self.values({})

    def _is_within_budget(self, arguments: JsonObject) -> bool:
        return not self._has_references or schema_cost.is_within_budget(self._schema, arguments)

    def _explain(self, error: jsonschema_rs.ValidationError) -> str:
        path, kind, details = error.instance_path, error.kind.name, error.kind.as_dict()
        if not path and kind == "required":
            return problems.missing(str(details["property"]), self._schema)
        if not path and kind == "additionalProperties":
            return problems.unexpected(str(next(iter(details["unexpected"]))), self._schema)
        if len(path) == 1 and kind in ("type", "enum"):
            return problems.mistyped(str(path[0]), self._schema, error.instance)
        return f"'{quoted('.'.join(map(str, path)) or 'arguments')}': {error.message[:300]}."
