"""The validators and JSON Schemas of a Python tool's arguments and result.

Building them takes about a millisecond for each tool, so tools share what they have in common.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, cast, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from gateway.core import results
from gateway.jsontext import JsonObject

_SCALARS = (str, int, float, bool, NoneType)


class Argument(NamedTuple):
    """A parameter of a tool that the caller fills."""

    name: str
    hint: Any
    default: Any  # Parameter.empty if it is required
    description: str


class _SchemaGenerator(GenerateJsonSchema):
    """Omits field titles, which only repeat the names and cost the model tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class _CacheKey:
    """A type and a default, compared by spelling: `1 == True`, and unions ignore their order."""

    spelling: str
    hint: Any = field(compare=False)
    default: Any = field(compare=False)


def arguments_adapter(arguments: Sequence[Argument]) -> TypeAdapter[Any]:
    fields: dict[str, Any] = {}
    for name, annotation, default, description in arguments:
        if description:
            annotation = Annotated[annotation, Field(description=description)]
        if default is not Parameter.empty:
            annotation = Annotated[
                annotation, default if isinstance(default, FieldInfo) else Field(default)
            ]
        # Any other alias could show an argument to a rule under a name that it does not expect.
        fields[name] = Annotated[annotation, Field(alias=name)]
    # Not a model: that is slower to build and to fill, and reserves some field names.
    typed_dict = cast(Any, TypedDict)("Arguments", fields)
    typed_dict.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
    return TypeAdapter(typed_dict)


def input_schema(adapter: TypeAdapter[Any]) -> JsonObject:
    schema = adapter.json_schema(schema_generator=_SchemaGenerator)
    del schema["title"]
    parameters = schema["properties"]
    parameters |= {name: _simplify_optional(part) for name, part in parameters.items()}
    return schema


def plain_input_schema(arguments: Sequence[Argument]) -> JsonObject | None:
    """Assemble `input_schema` from cached parts, or return None unless every argument is plain.

    Each part was built with a validator of its own, so the tool's validator cannot fail to build.
    """
    if not all(_is_plain(one.hint) and _is_plain_default(one.default) for one in arguments):
        return None
    properties = {}
    for name, hint, default, description in arguments:
        key = _CacheKey(repr((hint, default)), hint, default)
        part = _plain_property(key, bool(description))
        properties[name] = part | {"description": description} if description else part
    schema: JsonObject = {"additionalProperties": False, "properties": properties}
    if required := [one.name for one in arguments if one.default is Parameter.empty]:
        schema["required"] = required
    return schema | {"type": "object"}


def result_adapter_and_schema(hint: Any) -> tuple[TypeAdapter[Any], JsonObject]:
    build = _cached_result if _is_plain(hint) else _result
    return build(_CacheKey(repr(hint), hint, None))


def _result(key: _CacheKey) -> tuple[TypeAdapter[Any], JsonObject]:
    adapter: TypeAdapter[Any] = TypeAdapter(key.hint)
    schema = adapter.json_schema(mode="serialization", schema_generator=_SchemaGenerator)
    return adapter, results.output_schema(schema)


_cached_result = lru_cache(maxsize=1024)(_result)


@lru_cache(maxsize=1024)
def _plain_property(key: _CacheKey, is_described: bool) -> JsonObject:
    argument = Argument("value", key.hint, key.default, "placeholder" if is_described else "")
    return cast(JsonObject, input_schema(arguments_adapter([argument]))["properties"]["value"])


def _is_plain(hint: Any) -> bool:
    """Whether a type is made of JSON's own, so that its spelling determines its schema."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is Literal:
        return all(type(member) in _SCALARS for member in members)
    if origin in (list, dict, Union, UnionType):
        return all(map(_is_plain, members))
    return hint in (*_SCALARS, list, dict, Any)


def _is_plain_default(default: Any) -> bool:
    return default is Parameter.empty or type(default) in _SCALARS


def _simplify_optional(parameter: JsonObject) -> JsonObject:
    """Show `X | None = None` as X: many clients look only for `type`. Null is still accepted."""
    match parameter:
        case {"anyOf": [only, {"type": "null"}], "default": None, **rest}:
            return {**only, **rest}
    return parameter
