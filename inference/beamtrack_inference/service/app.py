"""The HTTP application: the routes, their errors, and the probes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from json import JSONDecodeError

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beamtrack_api.errors import BeamtrackError, UnknownStationError
from beamtrack_inference.service.bodies import Health, Problem
from beamtrack_inference.service.dashboard import dashboard_routes
from beamtrack_inference.service.feed import Feed
from beamtrack_inference.service.floor import Floor
from beamtrack_inference.service.guard import Guard
from beamtrack_inference.service.metrics import Metrics
from beamtrack_inference.service.push import Hub
from beamtrack_inference.service.routes import (
    PROBLEMS,
    answer,
    position_routes,
    reading_routes,
    writing_routes,
)

DESCRIPTION = """Positions from 60 GHz Wi-Fi, in metres, radians and Unix seconds.

The WebSocket at /v1/stream pushes each station's Position at every sweep and about ten times a \
second in between; add ?station=ID, once or more, to choose. A service started with --keys needs \
the header Authorization: Bearer TOKEN."""


def create_app(
    feed: Feed,
    *,
    token: str | None = None,
    floor: Floor | None = None,
    swaps: Mapping[str, int] = {},
) -> ASGIApp:
    """The feed's thread runs while the application does."""
    hub = Hub(feed.locator)
    metrics = Metrics(feed, hub, swaps)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()

        def on_update(stations: list[str], seconds: float) -> None:
            if hub.readers:
                loop.call_soon_threadsafe(hub.announce, stations)
            metrics.solve_seconds.observe(seconds)

        feed.on_update = on_update
        feed.start()
        pushing = asyncio.create_task(hub.push_silent_stations())
        yield
        pushing.cancel()
        feed.stop()

    app = FastAPI(
        title="beamtrack",
        version=version("beamtrack"),
        description=DESCRIPTION,
        lifespan=lifespan,
        # FastAPI's own pages would load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        # /metrics does the monitoring, and FastAPI would look for OpenTelemetry at every request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            400: _unreadable,
            BeamtrackError: _refuse,
            RequestValidationError: _name_the_field,
        },
    )
    # First, and not through `include_router`, whose nested routing adds to every request.
    app.router.routes[:0] = position_routes(feed.locator).routes
    for routes in (reading_routes(feed, hub), writing_routes(feed), dashboard_routes(feed, floor)):
        app.include_router(routes)

    @app.get("/healthz", response_model=Health, responses=PROBLEMS)
    async def healthz() -> Response:
        """The process answers. Clients also read the service's clock here."""
        return answer(Health("ok", feed.origin, feed.locator.model.id, feed.clock.now()))

    @app.get("/readyz", response_model=Health, responses=PROBLEMS | {503: {"model": Problem}})
    async def readyz() -> Response:
        """The model runs, and a window would be taken. No publisher need be there yet."""
        if not feed.running:
            return answer(Problem("the thread that runs the model has stopped or is stuck"), 503)
        if set(feed.subscriber.states.values()) == {"refused"}:
            return answer(Problem("the stream refuses this service's keys"), 503)
        return await healthz()

    @app.get("/metrics", response_class=Response, responses=PROBLEMS, name="metrics")
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return _counting(Guard(app, token), metrics)


def _counting(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def counted(scope: Scope, receive: Receive, send: Send) -> None:
        def count(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                metrics.responses[message["status"]] += 1
            return send(message)

        await app(scope, receive, count)

    return counted


async def _refuse(_: Request, error: BeamtrackError) -> Response:
    return answer(Problem(str(error)), 404 if isinstance(error, UnknownStationError) else 422)


async def _unreadable(_: Request, __: Exception) -> Response:
    return answer(Problem("body: is not UTF-8 text, or is nested too deeply"), 400)


async def _name_the_field(_: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer repeats the input, which may be huge or not even JSON."""
    first = error.errors()[0]
    where, *path = first["loc"]
    if isinstance(cause := error.__cause__, JSONDecodeError):
        place = f"line {cause.lineno}, column {cause.colno}"
        return answer(Problem(f"body: is not JSON at {place}: {cause.msg}"), 422)
    if isinstance(first.get("input"), bytes):
        return answer(Problem("body: must be JSON, sent as Content-Type: application/json"), 422)
    field = ".".join(str(part)[:40] for part in path if part not in ("pose", "poses")) or where
    return answer(Problem(f"{field}: {first['msg']}".encode(errors="replace").decode()), 422)
