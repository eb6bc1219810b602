"""What every table of the TOML file has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo


def _check_not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


NUMBER = BeforeValidator(_check_not_boolean)  # pydantic would read true as 1

Seconds = Annotated[float, Field(gt=0, le=86400), NUMBER]
Count = Annotated[int, Field(gt=0, le=2**31 - 1), NUMBER]


class Section(BaseModel):
    """A table of the TOML file, which is immutable and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return a table's fields under the names that they have in the file."""
    return {field.alias or name: field for name, field in model.model_fields.items()}
