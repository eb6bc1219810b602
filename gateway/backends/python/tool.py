"""Derive a tool from a typed function: its schemas, validation and injected parameters."""

import inspect
from collections.abc import Collection
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import TypeAdapter, ValidationError

from gateway import jsontext
from gateway.authoring.category import DeclaredTool
from gateway.authoring.context import BlockingTransaction, Transaction
from gateway.authoring.results import Reply
from gateway.backends.python import schemas
from gateway.core import argument_errors as problems
from gateway.core import results
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject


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
        self._arguments = self._read_arguments(hints, docstring)
        input_schema = schemas.plain_input_schema(self._arguments)
        input_schema = input_schema or schemas.input_schema(self._adapter)
        result, output_schema = schemas.result_adapter_and_schema(_result_type(returned))
        self.definition = {
            "name": self.name,
            "description": (docstring.description or "").strip(),
            "inputSchema": input_schema,
            "outputSchema": output_schema,
            "annotations": {"readOnlyHint": self.read_only},
        }
        self._validate_result = result.validator.validate_python
        self._dump_result = result.serializer.to_python

    def check(self, arguments: JsonObject, context: RequestContext) -> dict[str, Any]:
        """Validate the arguments, and return them by name, without the injected ones."""
        try:
            checked: dict[str, Any] = self._adapter.validator.validate_python(arguments)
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
        dumped = self._adapter.serializer.to_python(
            checked, mode="json", by_alias=True, warnings=False
        )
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

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        """The validator of the arguments. If they are all plain, the first call builds it."""
        return schemas.arguments_adapter(self._arguments)

    def _takes_transaction(self) -> bool:
        right, wrong = (Transaction, BlockingTransaction)[:: 1 if self.is_async else -1]
        if wrong in self.injected.values():
            raise TypeError(
                "an async tool takes a Transaction, and a plain one a BlockingTransaction"
            )
        return right in self.injected.values()

    def _read_arguments(
        self, hints: dict[str, Any], docstring: docstring_parser.Docstring
    ) -> list[schemas.Argument]:
        described = {p.arg_name: " ".join((p.description or "").split()) for p in docstring.params}
        arguments = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name!r} cannot be given by name")
            if name not in hints:
                raise TypeError(f"the parameter {name!r} needs a type annotation")
            if name not in self.injected:
                description = described.get(name, "")
                arguments.append(
                    schemas.Argument(name, hints[name], parameter.default, description)
                )
        return arguments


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
