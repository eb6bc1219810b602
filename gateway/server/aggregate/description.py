"""What the combined server says of itself: only what it can carry for this caller."""

from collections.abc import Collection, Mapping

from gateway.core.backend import Backend, Description
from gateway.jsontext import JsonObject, as_object

# Clients ask once, so an upstream that has not answered yet is taken to offer these.
_FOR_CALLS: JsonObject = {"logging": {}}
_FOR_WHOLE_GRANT: JsonObject = {"prompts": {}, "resources": {"subscribe": True}, "completions": {}}


def introduce(
    said: Mapping[Backend, Description | None], wholly_open: Collection[Backend]
) -> Description:
    has_upstreams = any(backend.sends_notifications for backend in said)
    capabilities: JsonObject = {"tools": {"listChanged": True} if has_upstreams else {}}
    paragraphs = []
    for backend, description in said.items():
        carried = _FOR_CALLS | (_FOR_WHOLE_GRANT if backend in wholly_open else {})
        offered = description.capabilities if description else carried
        for name in filter(offered.__contains__, carried):
            is_list = name in ("prompts", "resources")
            capabilities.setdefault(name, {"listChanged": True} if is_list else {})
            if name == "resources" and as_object(offered[name]).get("subscribe") is True:
                capabilities[name]["subscribe"] = True
        if instructions := (description and description.instructions) or backend.description:
            paragraphs.append(f"# {backend.name} (names that begin {backend.name}__)")
            paragraphs.append(instructions)
    return Description(capabilities, "\n\n".join(paragraphs) or None)
