"""The types that define an operation. Its handler's annotations give its request and response."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar, get_type_hints

from msgspec import Meta, Struct

from gateway.catalog import Catalog
from gateway.runtime import Runtime
from gateway.storage import Database

T = TypeVar("T")

MEDIA_TYPES = {"jsonl": "application/x-ndjson", "json": "application/json", "csv": "text/csv"}

ShortText = Annotated[str, Meta(min_length=1, max_length=200)]
Duration = Annotated[str, Meta(max_length=20, description="Such as 90s, 15m, 1h, 30d or 2w.")]
_TIME_HELP = "7d ago, 2027-03-04 or 2027-03-04T14:30, which is in UTC unless it has an offset."
Since = Annotated[str, Meta(max_length=40, description=f"From {_TIME_HELP}")]
Until = Annotated[str, Meta(max_length=40, description=f"Before {_TIME_HELP} A date is included.")]
ExportFormat = Literal["jsonl", "json", "csv"]
_CURSOR_HELP = "The `next_cursor` of the previous page."
Cursor = Annotated[str, Meta(min_length=1, max_length=200, description=_CURSOR_HELP)]
NumericCursor = Annotated[str, Meta(pattern="^[0-9]{1,18}$", description=_CURSOR_HELP)]


@dataclass(frozen=True, slots=True)
class ApiContext:
    """The runtime, and the admin who makes the request."""

    runtime: Runtime
    actor: str
    may_read: bool  # False for an approver

    @property
    def database(self) -> Database:
        return self.runtime.database

    @property
    def catalog(self) -> Catalog:
        return self.runtime.catalog


class Params(Struct, forbid_unknown_fields=True):
    """A request's parameters, from its path and from its query or, for a POST, its body."""


class IdParams(Params):
    """The parameters of an operation on one record."""

    id: ShortText


class Page(Struct, Generic[T]):
    """One page of a list."""

    items: list[T]
    next_cursor: str | None


class PageParams(Params):
    """The parameters of a paginated list."""

    limit: Annotated[int, Meta(ge=1, le=200)] = 50

    @property
    def fetch_limit(self) -> int:
        """The number of rows to fetch. One extra row shows whether another page follows."""
        return self.limit + 1

    def page(self, found: list[T], cursor_of: Callable[[T], object]) -> Page[T]:
        items = found[: self.limit]
        return Page(items, str(cursor_of(items[-1])) if len(found) > self.limit else None)


class NumericPageParams(PageParams):
    """The parameters of a list that is paginated by integer id and filtered by agent."""

    agent: ShortText | None = None
    cursor: NumericCursor | None = None

    @property
    def last_id(self) -> int | None:
        return None if self.cursor is None else int(self.cursor)


@dataclass(frozen=True, slots=True)
class Download(Generic[T]):
    """Records that are streamed, since they may not fit in memory."""

    name: str
    format: ExportFormat
    texts: AsyncIterator[str]


@dataclass(frozen=True)
class Operation:
    """One method and path of the API, with its handler."""

    method: str
    path: str
    handler: Callable[[ApiContext, Any], Awaitable[object]]
    status: int = 200
    recorded: bool = True  # False for a POST that adds nothing to the record of changes
    takes_file: bool = False  # its body is bounded only by `limits.body_bytes`

    @cached_property
    def params_type(self) -> type[Params]:
        annotation: type[Params] = get_type_hints(self.handler)["params"]
        return annotation

    @cached_property
    def response_type(self) -> Any:
        return get_type_hints(self.handler)["return"]

    @cached_property
    def takes_reason(self) -> bool:
        """Whether the endpoint reads the field `reason`, for the record of changes."""
        has_own_reason = "reason" in self.params_type.__struct_fields__
        return self.method != "GET" and self.recorded and not has_own_reason
