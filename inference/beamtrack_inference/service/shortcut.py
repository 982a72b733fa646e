"""The quick way for the one request that robots make all the time."""

import re

import orjson
from starlette.types import ASGIApp, Receive, Scope, Send

from beamtrack_api.errors import UnknownStationError
from beamtrack_inference.running.locator import Locator

POSITION_NOW = re.compile(r"/v1/stations/(.*)/position")
JSON = (b"content-type", b"application/json")


def with_shortcut(app: ASGIApp, locator: Locator) -> ASGIApp:
    """Answer for a known station's present position; leave all else, refusals too, to `app`.

    FastAPI's routing and parameter checks take several times as long as the look-up itself.
    """

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        plain = scope.get("method") == "GET" and not scope["query_string"]
        if plain and (match := POSITION_NOW.fullmatch(scope["path"])):
            try:
                body = orjson.dumps(locator.position(match[1]))
            except UnknownStationError:
                pass
            else:
                headers = [JSON, (b"content-length", b"%d" % len(body))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": body})
                return
        await app(scope, receive, send)

    return route
