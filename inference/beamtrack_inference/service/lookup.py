"""A quicker kind of route, for the requests that robots make many times a second."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Query
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.types import Receive, Scope, Send

from beamtrack_inference.running.history import PAST_SECONDS
from beamtrack_inference.running.locator import FUTURE_SECONDS

At = Annotated[
    float | None,
    Query(
        allow_inf_nan=False,
        description=f"Unix time, from {PAST_SECONDS:g} s ago to {FUTURE_SECONDS:g} s ahead.",
    ),
]
_AT: TypeAdapter[float | None] = TypeAdapter(At)


class LookupRoute(APIRoute):
    """For an endpoint `(id: str, at: At) -> Response`.

    FastAPI describes it and answers its errors like those of any route. Only the two arguments
    are read here, since FastAPI's general way takes several times as long as the look-up.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in ("GET", "HEAD"):
            response = await self.endpoint(scope["path_params"]["id"], _at(scope["query_string"]))
            await response(scope, receive, send)
        else:
            await super().handle(scope, receive, send)  # refuses the method


def _at(query: bytes) -> float | None:
    if not query:
        return None
    fields = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    try:
        return _AT.validate_python(fields.get("at"))
    except ValidationError as error:
        problem = error.errors()[0] | {"loc": ("query", "at")}
        raise RequestValidationError([problem]) from error
