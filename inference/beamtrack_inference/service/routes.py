"""The routes under /v1."""

import asyncio
import threading
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response, WebSocket
from pydantic import Discriminator, Field, Tag
from starlette.concurrency import run_in_threadpool

from beamtrack_api.answers import Origin, Position, Station
from beamtrack_api.errors import UnknownStationError
from beamtrack_inference.running.history import PAST_SECONDS
from beamtrack_inference.running.locator import FUTURE_SECONDS, Locator, OutOfRangeError
from beamtrack_inference.service.bodies import (
    MAX_POSES,
    Located,
    LocateRequest,
    Pose,
    Problem,
    RosPose,
    Start,
    Trajectory,
    as_poses,
)
from beamtrack_inference.service.feed import Feed
from beamtrack_inference.service.locate import AbandonedError, locate
from beamtrack_inference.service.lookup import At, LookupRoute
from beamtrack_inference.service.push import Hub
from beamtrack_inference.service.routers import Router

STATION = "/stations/{id:path}"
"""A station's name may hold a slash."""
MAX_ODOMETRY_LEAD = 0.5
MAX_ODOMETRY_AGE = 30.0
MAX_WAITING = 32
CLIENT_LEFT = 499
"""As nginx counts it. Only /metrics ever shows it."""
PROBLEMS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem, "description": "Refused"}}
NOT_HEARD_YET: dict[int | str, dict[str, Any]] = {
    202: {"model": Problem, "description": "The pose waits for the station's first sweep"}
}

OnlyFor = Annotated[Origin | None, Query(description="Refuse with 409 if the service has another.")]
OneOrMany = Annotated[
    Annotated[Pose, Tag("pose")]
    | Annotated[list[Pose], Field(min_length=1, max_length=MAX_POSES), Tag("poses")],
    Discriminator(lambda body: "poses" if isinstance(body, list) else "pose"),
]


def answer(content: object, status: int = 200) -> Response:
    """The answers are ours and need no second check, which FastAPI would otherwise make."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, media_type="application/json")


def position_routes(locator: Locator) -> APIRouter:
    routes = APIRouter(prefix="/v1", responses=PROBLEMS, route_class=LookupRoute)

    @routes.get(STATION + "/position", response_model=Position)
    async def position(id: str, at: At = None) -> Response:
        """Where a station is now, or at `at`."""
        return answer(locator.position(id, at))

    @routes.get(STATION + "/pose", response_model=RosPose)
    async def pose(id: str, at: At = None) -> Response:
        """The position in the shape of geometry_msgs/PoseWithCovarianceStamped."""
        found = locator.position(id, at)
        return answer(RosPose(**found.as_ros(), status=found.status, origin=found.origin))

    return routes


def reading_routes(feed: Feed, hub: Hub) -> APIRouter:
    routes, locator = APIRouter(prefix="/v1", responses=PROBLEMS), feed.locator

    @routes.get(STATION + "/trajectory", response_model=Trajectory)
    async def trajectory(
        id: str,
        past: Annotated[float, Query(ge=0, le=PAST_SECONDS, description="Seconds.")] = 10,
        future: Annotated[float, Query(ge=0, le=FUTURE_SECONDS, description="Seconds.")] = 0,
    ) -> Response:
        """The recent past as it was answered live and, if asked, the predicted future."""
        positions = locator.trajectory(id, past, future)
        now = positions[0].server_time if positions else locator.now()
        return answer(Trajectory(id, locator.origin, now, positions))

    @routes.get("/stations", response_model=list[Station])
    async def stations() -> Response:
        """The stations heard lately."""
        return answer(locator.stations())

    @routes.get("/routers", response_model=list[Router])
    async def routers() -> Response:
        """Each router's health, and the stations that find it at fault."""
        return answer(feed.routers())

    @routes.websocket("/stream")
    async def stream(socket: WebSocket) -> None:
        await hub.serve(socket)

    return routes


def writing_routes(feed: Feed) -> APIRouter:
    routes, locator = APIRouter(prefix="/v1", responses=PROBLEMS), feed.locator
    running, waiting = asyncio.Lock(), asyncio.Semaphore(MAX_WAITING)

    def require_origin(origin: Origin | None) -> None:
        if origin and feed.origin not in (None, origin):
            raise HTTPException(409, f"origin: this service serves {feed.origin}, not {origin}")

    @routes.post(STATION + "/odometry", response_model=Position)
    async def odometry(id: str, body: OneOrMany, origin: OnlyFor = None) -> Response:
        """Take one odometry pose or a list of them, and answer with the position now."""
        require_origin(origin)
        poses = as_poses(body if isinstance(body, list) else [body])
        now = locator.position(id).server_time
        for stamp in poses.time[[0, -1]]:
            if not -MAX_ODOMETRY_AGE <= stamp - now <= MAX_ODOMETRY_LEAD:
                raise OutOfRangeError(
                    f"time: {stamp} is {stamp - now:+.1f} s from the service's {now:.3f}; "
                    "correct stamps by `server_time`, as beamtrack.Client does"
                )
        locator.add_odometry(id, poses)
        return answer(locator.position(id))

    @routes.post(STATION + "/reset", response_model=Position, responses=NOT_HEARD_YET)
    async def reset(id: str, body: Start | None = None, origin: OnlyFor = None) -> Response:
        """Forget a station's sweeps, odometry and state. Start from the body's pose, if any."""
        require_origin(origin)
        start = body or Start()
        await run_in_threadpool(feed.reset, id, start.pose(), np.array(start.covariance))
        try:
            return answer(locator.position(id))
        except UnknownStationError:
            return answer(Problem(f"station: {id!r} starts from this pose once it is heard"), 202)

    @routes.post("/locate", response_model=Located, name="locate")
    async def locate_sweeps(body: LocateRequest, request: Request) -> Response:
        """A trajectory for the sweeps in the request. It keeps no state."""
        if waiting.locked():
            detail = f"sweeps: {MAX_WAITING} requests are waiting already; try again"
            raise HTTPException(429, detail, {"Retry-After": "1"})
        abandoned = threading.Event()
        # The body has been read, so all that can still come is the end of the connection.
        leaving = asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: abandoned.set())
        try:
            # One at a time, so that the live stations keep their share of the interpreter.
            async with waiting, running:
                return answer(await run_in_threadpool(locate, locator.model, body, abandoned))
        except AbandonedError:
            return Response(status_code=CLIENT_LEFT)
        finally:
            leaving.cancel()

    return routes
