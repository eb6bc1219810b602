"""The aggregate endpoint's capabilities and instructions: only what it relays for this caller."""

from collections.abc import Collection, Mapping

from gateway.core.backend import Backend, Description
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import apps

# Clients ask once, so an upstream that has not answered yet is assumed to offer these.
_WITH_ANY_GRANT: JsonObject = {"logging": {}}
_WITH_FULL_GRANT: JsonObject = {"prompts": {}, "resources": {"subscribe": True}, "completions": {}}


def merge_descriptions(
    descriptions: Mapping[Backend, Description | None],
    fully_granted: Collection[Backend],
    *,
    shows_views: bool,
) -> Description:
    has_upstreams = any(backend.sends_notifications for backend in descriptions)
    capabilities: JsonObject = {"tools": {"listChanged": True} if has_upstreams else {}}
    paragraphs = []
    for backend, description in descriptions.items():
        supported: JsonObject = _WITH_ANY_GRANT | ({"resources": {}} if shows_views else {})
        supported |= _WITH_FULL_GRANT if backend in fully_granted else {}
        offered = description.capabilities if description else supported
        for name in filter(offered.__contains__, supported):
            is_list = name in ("prompts", "resources")
            capabilities.setdefault(name, {"listChanged": True} if is_list else {})
            if name == "resources" and as_object(offered[name]).get("subscribe") is True:
                capabilities[name]["subscribe"] = True
        if apps.is_declared(offered) or (shows_views and description is None):
            settings = as_object(offered.get("extensions")).get(apps.EXTENSION)
            capabilities.setdefault("extensions", {apps.EXTENSION: as_object(settings)})
        if instructions := (description and description.instructions) or backend.description:
            paragraphs.append(f"# {backend.name} (names that begin {backend.name}__)")
            paragraphs.append(instructions)
    return Description(capabilities, "\n\n".join(paragraphs) or None)
