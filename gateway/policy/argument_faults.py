"""Finding the rules that might read a call's arguments otherwise than the server will."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gateway.core.grant import Grant
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject
from gateway.policy.argument_keys import variant_of_property, variant_of_rule_name
from gateway.policy.declared_keys import SchemaReader, TooCostly
from gateway.policy.rules import reads_arguments


class Fault(NamedTuple):
    """Why a rule or a person cannot rely on a call's arguments."""

    reason: str  # for the call log
    advice: str | None = None  # for the caller


_TOO_COSTLY = Fault(
    "the arguments or the tool's schema are too large to check the spelling of keys"
)


def spelling_fault(tool: Tool, arguments: JsonObject) -> Fault | None:
    """Find a key that a server could read as another property of the tool's schema."""
    try:
        return _property_fault(tool, arguments, SchemaReader(tool.rule_schema()))
    except TooCostly:
        return _TOO_COSTLY


def rule_faults(
    tool: Tool, arguments: JsonObject, checked: Any, args: JsonObject, grants: Sequence[Grant]
) -> dict[Grant, Fault]:
    """Return the fault of each grant whose rule cannot be trusted. `args` is what rules see."""
    with_rules = [grant for grant in grants if grant.condition is not None]
    on_arguments = [grant for grant in with_rules if reads_arguments(str(grant.condition))]
    faults = {}
    if on_arguments and (cause := tool.why_unvalidated(checked)):
        # The upstream might convert a "true" that a rule compared as text.
        for grant in on_arguments:
            faults[grant] = Fault(f"a rule could not be evaluated, as {cause}: {grant}")
        on_arguments = []
    try:
        schema = SchemaReader(tool.rule_schema())
        common = _property_fault(tool, arguments, schema)
        for grant in () if common else on_arguments:
            if variant := variant_of_rule_name(args, schema, str(grant.condition)):
                faults[grant] = Fault(f"{variant}, which a rule names: {grant}", variant.advice)
    except TooCostly:
        common = _TOO_COSTLY
    if common:
        faults |= {grant: common for grant in with_rules if grant not in faults}
    return faults


def _property_fault(tool: Tool, arguments: JsonObject, schema: SchemaReader) -> Fault | None:
    variant = variant_of_property(tool.as_sent(arguments), schema)
    return Fault(str(variant), variant.advice) if variant else None
