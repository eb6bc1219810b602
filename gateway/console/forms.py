"""Read the forms that browsers post."""

from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.types import Message

from gateway.web.exchange import HttpExchange

Form = ImmutableMultiDict[str, str]

_MAX_FIELDS = 1000


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body under the same size and time limits as an agent's request."""
    return await HttpExchange(request.scope, request.receive, _never_send).read_body(max_bytes)


def parse_form(body: bytes) -> Form:
    try:
        fields = parse_qsl(body.decode(errors="replace"), max_num_fields=_MAX_FIELDS)
    except ValueError:
        fields = []
    return Form(fields)


async def read_form(request: Request) -> Form:
    """Read a form behind the guard, which has bounded its size. Blank fields are omitted."""
    return parse_form(await request.body())


async def _never_send(message: Message) -> None:
    raise AssertionError("this exchange only reads")
