"""Check a rule against the schemas of all the tools that its grant matches."""

from collections.abc import Mapping

from gateway.jsontext import JsonObject
from gateway.policy.rules.syntax import Node, SyntaxTree
from gateway.policy.rules.type_check import check_types


def schema_faults(tree: SyntaxTree, schemas: Mapping[str, JsonObject]) -> dict[str, list[str]]:
    """Describe each part of the rule that cannot work, with the tools for which that is so.

    The list is empty for a fault that does not depend on the tool. The rule must have passed
    `check_rule`.
    """
    general = check_types(tree, {})
    findings = {tool: check_types(tree, schema) for tool, schema in schemas.items()}
    known: set[Node] = set().union(*(found.known for found in findings.values()))
    faults: dict[str, list[str]] = {message: [] for message in general.faults.values()}
    for tool, found in findings.items():
        unknown = {node: text for node, text in found.unknown.items() if node not in known}
        own = (
            text for node, text in (found.faults | unknown).items() if node not in general.faults
        )
        for message in dict.fromkeys(own):
            faults.setdefault(message, []).append(tool)
    return faults
