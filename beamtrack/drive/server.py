"""Takes the robots' poses over HTTP, on a thread beside the collector's run."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from beamtrack_api.errors import (
    BeamtrackError,
    UnknownStationError,
    UnreachableError,
    WrongOriginError,
)
from beamtrack_collector.live_labels.inbox import Batch, Inbox
from beamtrack_collector.stream.keys import REMEDY, is_loopback, read_token
from beamtrack_inference.service.guard import Guard
from beamtrack_inference.service.web import listen, url_of

STATUSES: dict[type, int] = {UnknownStationError: 404, WrongOriginError: 409, UnreachableError: 503}


@contextmanager
def serving(
    inbox: Inbox, host: str, port: int, keys: Path | None, pages: Sequence[Route] = ()
) -> Iterator[str]:
    """Yields the server's URL."""
    if keys is None and not is_loopback(host):
        raise BeamtrackError(f"--host {host}: poses from beyond loopback need a token; {REMEDY}")
    refusals = [BeamtrackError, HTTPException, ValidationError, ClientDisconnect]
    app = Starlette(
        routes=[*_routes(inbox), *pages], exception_handlers=dict.fromkeys(refusals, _refuse)
    )
    config = uvicorn.Config(
        Guard(app, read_token(keys) if keys else None),
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with listen(host.strip("[]"), port) as listener:
        url = url_of(host, listener)
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _routes(inbox: Inbox) -> list[Route]:
    async def healthz(_: Request) -> Response:
        return JSONResponse({"status": "ok", "server_time": inbox.now()})

    async def labels(request: Request) -> Response:
        station, body, now = request.path_params["id"], await request.body(), inbox.now()
        inbox.put(station, Batch.model_validate_json(body))
        return JSONResponse({"problem": inbox.problems.get(station), "server_time": now})

    return [
        Route("/healthz", healthz),
        Route("/v1/stations/{id:path}/labels", labels, methods=["POST"]),
    ]


async def _refuse(_: Request, error: Exception) -> Response:
    status, detail = STATUSES.get(type(error), 422), str(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, ValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(str(part)[:40] for part in first['loc']) or 'body'}: {first['msg']}"
    return JSONResponse({"detail": detail}, status)
