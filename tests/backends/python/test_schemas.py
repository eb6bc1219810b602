"""Schemas that are assembled from shared parts, against those that pydantic builds whole."""

import json
from enum import Enum
from inspect import Parameter
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, create_model

from gateway.backends.python import schemas
from gateway.backends.python.schemas import Argument

# Neighbours are equal in Python, but have different schemas.
PLAIN = [
    *(int | str, str | int, Literal["a", "b"], Literal["b", "a"], Literal[1], Literal[True]),
    *(str, int, float, bool, Any, list, dict, str | None, list[int] | None, dict[str, list[Any]]),
]
arguments = st.builds(
    Argument,
    st.sampled_from(["text", "value", "title", "type", "description", "_hidden", "größe"]),
    st.sampled_from(PLAIN),
    st.sampled_from([Parameter.empty, None, 1, True, 1.0, "1", ""]),
    st.sampled_from(["", "One.", "Another."]),
)


@given(st.lists(arguments, max_size=4, unique_by=lambda argument: argument.name))
def test_an_assembled_schema_is_the_same_text_as_a_built_one(arguments):
    built = schemas.input_schema(schemas.arguments_adapter(arguments))
    assert json.dumps(schemas.plain_input_schema(arguments)) == json.dumps(built)


@pytest.mark.parametrize(
    ("hint", "default"),
    [
        (list[create_model("Item")], Parameter.empty),
        (Literal[Enum("Size", "small").small], Parameter.empty),
        (Annotated[int, Field(gt=0)], 1),
        (int, Field(gt=0)),
        (list[int], [1]),
    ],
)
def test_other_arguments_are_not_shared(hint, default):
    assert schemas.plain_input_schema([Argument("value", hint, default, "")]) is None


def test_result_types_with_one_name_keep_their_own_schemas():
    for name in ("first", "second"):
        model = create_model("Item", **{name: int})
        assert name in json.dumps(schemas.result_adapter_and_schema(list[model])[1])
