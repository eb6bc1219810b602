"""Reading a typed function as a tool: its schemas, its argument check, what it asks to be given."""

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


class _Schema(GenerateJsonSchema):
    """Generated titles only repeat names, and every token of a schema is paid for."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class PythonTool(Tool):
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
        self.uses_database = self._asks_for_transaction()
        docstring = docstring_parser.parse(inspect.getdoc(self.function) or "")
        arguments = self._arguments_type(hints, docstring)
        result: TypeAdapter[Any] = TypeAdapter(_result_type(returned))
        self.definition = self._define(docstring, arguments, result)
        self._read_arguments = arguments.validator.validate_python
        self._dump_arguments = arguments.serializer.to_python
        self._read_result = result.validator.validate_python
        self._dump_result = result.serializer.to_python

    def check(self, arguments: JsonObject, context: RequestContext) -> dict[str, Any]:
        """The function's arguments by name, less those that the gateway provides."""
        try:
            checked: dict[str, Any] = self._read_arguments(arguments)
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

    def present(self, returned: Any) -> JsonObject:
        """The MCP result for a return value. Raises if that breaks the declared type."""
        text = None
        if isinstance(returned, Reply):
            returned, text = returned.result, returned.text
        value = self._dump_result(self._read_result(returned), mode="json", by_alias=True)
        # Half a surrogate pair must fail here, before anything is committed.
        if text is None:
            text = value if isinstance(value, str) else jsontext.encode_text(value)
        else:
            jsontext.encode(value)
        if not text.isascii():
            text.encode()
        return results.success(self.name, value, text)

    def _asks_for_transaction(self) -> bool:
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
            shape, default = hints[name], parameter.default
            if described.get(name):
                shape = Annotated[shape, Field(description=described[name])]
            if default is not parameter.empty:
                shape = Annotated[
                    shape, default if isinstance(default, FieldInfo) else Field(default)
                ]
            # Any other alias could show an argument to a rule under a name that it does not expect.
            fields[name] = Annotated[shape, Field(alias=name)]
        # Not a model: that is slower to build and to fill, and takes some names for itself.
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
        return TypeAdapter(arguments)

    def _define(
        self,
        docstring: docstring_parser.Docstring,
        arguments: TypeAdapter[Any],
        result: TypeAdapter[Any],
    ) -> JsonObject:
        input_schema = arguments.json_schema(schema_generator=_Schema)
        del input_schema["title"]
        parameters = input_schema["properties"]
        parameters |= {name: _plainly_optional(part) for name, part in parameters.items()}
        result_schema = result.json_schema(mode="serialization", schema_generator=_Schema)
        return {
            "name": self.name,
            "description": (docstring.description or "").strip(),
            "inputSchema": input_schema,
            "outputSchema": results.output_schema(result_schema),
            "annotations": {"readOnlyHint": self.read_only},
        }


def _plainly_optional(parameter: JsonObject) -> JsonObject:
    """Show `X | None = None` as X: many clients look only for `type`. Null is still taken."""
    match parameter:
        case {"anyOf": [only, {"type": "null"}], "default": None, **rest}:
            return {**only, **rest}
    return parameter


def _injected_kind(name: str, hint: Any, injectable: Collection[type]) -> type | None:
    """Seen through `| None` and Annotated: as an argument, a client could claim to be anyone."""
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
