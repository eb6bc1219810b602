"""Derive a tool from a typed function: its schemas, validation and injected parameters."""

import inspect
from collections.abc import Collection
from types import UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from gateway import jsontext
from gateway.authoring.category import DeclaredTool
from gateway.authoring.context import BlockingTransaction, Transaction
from gateway.authoring.results import Reply
from gateway.core import argument_errors as problems
from gateway.core import results
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject


class _SchemaGenerator(GenerateJsonSchema):
    """Omits field titles, which only repeat the names and cost the model tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class PythonTool(Tool):
    """A tool that is backed by a typed Python function."""

    def __init__(self, declared: DeclaredTool, injectable: Collection[type]) -> None:
        self.name = declared.name
        self.function = declared.function
        self.private = declared.private
        self.read_only = declared.read_only
        self.writes = not declared.read_only
        self.is_async = inspect.iscoroutinefunction(self.function)
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError("a tool must return its result, not yield it; it can ask for Progress")
        hints = get_type_hints(self.function, include_extras=True)
        returned = hints.pop("return", Any)
        self.injected = {
            name: kind
            for name, hint in hints.items()
            if (kind := _injected_kind(name, hint, injectable))
        }
        self.uses_database = self._takes_transaction()
        docstring = docstring_parser.parse(inspect.getdoc(self.function) or "")
        arguments = self._arguments_type(hints, docstring)
        result: TypeAdapter[Any] = TypeAdapter(_result_type(returned))
        self.definition = self._build_definition(docstring, arguments, result)
        self._validate_arguments = arguments.validator.validate_python
        self._dump_arguments = arguments.serializer.to_python
        self._validate_result = result.validator.validate_python
        self._dump_result = result.serializer.to_python

    def check(self, arguments: JsonObject, context: RequestContext) -> dict[str, Any]:
        """Validate the arguments, and return them by name, without the injected ones."""
        try:
            checked: dict[str, Any] = self._validate_arguments(arguments)
        except ValidationError as failure:
            explained = problems.explain(failure, self.definition["inputSchema"])
            raise problems.invalid_arguments(self.name, explained) from None
        for name, sent in arguments.items():
            if type(sent) is not str and problems.took_boolean_as_number(sent, checked.get(name)):
                problem = problems.mistyped(name, self.definition["inputSchema"], sent)
                raise problems.invalid_arguments(self.name, [problem])
            # PostgreSQL cannot store it, and the two databases must behave alike.
            if self.uses_database and problems.holds_nul(sent):
                problem = f"'{name}' holds a NUL character (\\u0000): remove it."
                raise problems.invalid_arguments(self.name, [problem])
        return checked

    def values(self, checked: dict[str, Any]) -> JsonObject:
        dumped = self._dump_arguments(checked, mode="json", by_alias=True, warnings=False)
        return cast(JsonObject, dumped)

    def to_result(self, returned: Any) -> JsonObject:
        """Convert a return value to an MCP result. Raise if it does not match the declared type."""
        text = None
        if isinstance(returned, Reply):
            returned, text = returned.result, returned.text
        value = self._dump_result(self._validate_result(returned), mode="json", by_alias=True)
        # A lone surrogate must fail here, before anything is committed.
        if text is None:
            text = value if isinstance(value, str) else jsontext.encode_text(value)
        else:
            jsontext.encode(value)
        if not text.isascii():
            text.encode()
        return results.success(self.name, value, text)

    def _takes_transaction(self) -> bool:
        right, wrong = (Transaction, BlockingTransaction)[:: 1 if self.is_async else -1]
        if wrong in self.injected.values():
            raise TypeError(
                "an async tool takes a Transaction, and a plain one a BlockingTransaction"
            )
        return right in self.injected.values()

    def _arguments_type(
        self, hints: dict[str, Any], docstring: docstring_parser.Docstring
    ) -> TypeAdapter[Any]:
        described = {p.arg_name: " ".join((p.description or "").split()) for p in docstring.params}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name!r} cannot be given by name")
            if name not in hints:
                raise TypeError(f"the parameter {name!r} needs a type annotation")
            if name in self.injected:
                continue
            annotation, default = hints[name], parameter.default
            if described.get(name):
                annotation = Annotated[annotation, Field(description=described[name])]
            if default is not parameter.empty:
                annotation = Annotated[
                    annotation, default if isinstance(default, FieldInfo) else Field(default)
                ]
            # Any other alias could show an argument to a rule under a name that it does not expect.
            fields[name] = Annotated[annotation, Field(alias=name)]
        # Not a model: that is slower to build and to fill, and reserves some field names.
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
        return TypeAdapter(arguments)

    def _build_definition(
        self,
        docstring: docstring_parser.Docstring,
        arguments: TypeAdapter[Any],
        result: TypeAdapter[Any],
    ) -> JsonObject:
        input_schema = arguments.json_schema(schema_generator=_SchemaGenerator)
        del input_schema["title"]
        parameters = input_schema["properties"]
        parameters |= {name: _simplify_optional(part) for name, part in parameters.items()}
        result_schema = result.json_schema(mode="serialization", schema_generator=_SchemaGenerator)
        return {
            "name": self.name,
            "description": (docstring.description or "").strip(),
            "inputSchema": input_schema,
            "outputSchema": results.output_schema(result_schema),
            "annotations": {"readOnlyHint": self.read_only},
        }


def _simplify_optional(parameter: JsonObject) -> JsonObject:
    """Show `X | None = None` as X: many clients look only for `type`. Null is still accepted."""
    match parameter:
        case {"anyOf": [only, {"type": "null"}], "default": None, **rest}:
            return {**only, **rest}
    return parameter


def _injected_kind(name: str, hint: Any, injectable: Collection[type]) -> type | None:
    """Return the injected type that `hint` names, unwrapping `| None` and `Annotated`.

    If `Caller | None` were treated as an argument, a client could impersonate any agent.
    """
    if any(hint is kind for kind in injectable):
        return cast(type, hint)
    members = [member for member in get_args(hint) if member is not type(None)]
    if get_origin(hint) is Annotated:
        return _injected_kind(name, members[0], injectable)
    kinds = [_injected_kind(name, member, injectable) for member in members]
    if get_origin(hint) in (Union, UnionType) and len(kinds) == 1:
        return kinds[0]
    if any(kinds):
        raise TypeError(f"the parameter {name!r} mixes an argument with what the gateway provides")
    return None


def _result_type(returned: Any) -> Any:
    if returned is Reply:
        return Any
    return get_args(returned)[0] if get_origin(returned) is Reply else returned
