"""Reading what a browser has posted."""

from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.types import Message

from gateway.web.exchange import Exchange

Form = ImmutableMultiDict[str, str]

_MAX_FIELDS = 1000


async def read_body(request: Request, most: int) -> bytes:
    """Within the same bounds of size and time as an agent's."""
    return await Exchange(request.scope, request.receive, _unsent).read_body(most)


def parse_form(body: bytes) -> Form:
    try:
        fields = parse_qsl(body.decode(errors="replace"), max_num_fields=_MAX_FIELDS)
    except ValueError:
        fields = []
    return Form(fields)


async def read_form(request: Request) -> Form:
    """For handlers behind the guard, which has bounded the body. Blank fields are left out."""
    return parse_form(await request.body())


async def _unsent(message: Message) -> None:
    raise AssertionError("this exchange only reads")
