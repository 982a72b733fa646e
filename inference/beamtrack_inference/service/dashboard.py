"""The pages at / and /docs, and all that the dashboard draws in one answer."""

from math import inf
from typing import Any
from zlib import crc32

import numpy as np
from fastapi import APIRouter, HTTPException, Response

from beamtrack_api.errors import UnknownStationError
from beamtrack_collector.records import Poses
from beamtrack_inference.core.model import Model
from beamtrack_inference.running.history import History
from beamtrack_inference.running.locator import Locator
from beamtrack_inference.service.feed import Feed
from beamtrack_inference.service.floor import Floor
from beamtrack_inference.service.routes import answer
from beamtrack_inference.service.web import PAGES, page_files

TRUTH_SECONDS = 1.0
"""An older reference pose is not shown as the truth."""
MAX_DRAWN_SWEEPS = 2_000


def dashboard_routes(feed: Feed, floor: Floor | None) -> APIRouter:
    routes, locator = APIRouter(include_in_schema=False), feed.locator
    page_file = page_files(PAGES)
    placed = floor and {"origin": floor.origin, "size": floor.size, "checksum": crc32(floor.png)}

    @routes.get("/pages/{name}")
    async def page(name: str) -> Response:
        return page_file(name)

    @routes.get("/")
    async def dashboard() -> Response:
        return await page("dashboard.html")

    @routes.get("/docs")
    async def docs() -> Response:
        return await page("docs.html")

    @routes.get("/dashboard/floor.png")
    async def floor_image() -> Response:
        if floor is None:
            raise HTTPException(404, "the service was started without --map")
        return Response(floor.png, media_type="image/png")

    @routes.get("/dashboard/state")
    async def state(
        station: str = "", sweeps_after: float = -inf, truth_after: float = -inf
    ) -> Response:
        """`station` is the one shown in detail."""
        model, chosen = locator.model, locator.histories.get(station)
        return answer(
            {
                "now": locator.now(),
                "origin": feed.origin,
                "model": _describe(model),
                "sectors": model.inputs.sectors,
                "channels": list(map(tuple, model.inputs.channels)),
                "floor": placed,
                "streams": feed.subscriber.states,
                "notices": feed.notices(),
                "routers": feed.routers(),
                "stations": _stations(locator),
                "detail": chosen and _detail(chosen, sweeps_after, truth_after),
            }
        )

    return routes


def _stations(locator: Locator) -> list[dict[str, Any]]:
    found, histories = [], locator.histories
    for station in locator.stations():
        try:
            position, reference = locator.position(station.id), histories[station.id].reference
        except (UnknownStationError, KeyError):  # it expired a moment ago
            continue
        truth = _truth(reference, position.time)
        found.append(vars(position) | {"rate": station.rate, "truth": truth})
    return found


def _truth(reference: Poses, time: float) -> list[float] | None:
    """x and y at `time`. The newest reference pose is a bit older, so its motion is carried on."""
    recent = reference.between(time - TRUTH_SECONDS, inf)
    if not len(recent):
        return None
    span = recent.time[-1] - recent.time[0]
    velocity = (recent.xy[-1] - recent.xy[0]) / span if span else 0
    return list(map(float, recent.xy[-1] + velocity * (time - recent.time[-1])))


def _describe(model: Model) -> dict[str, Any]:
    """`routers` are those whose place the model has found."""
    found = model.card.findings.get("routers", {})
    routers = {name: (place["x"], place["y"]) for name, place in found.items()}
    return {"id": model.id, "map": model.card.map, "bounds": model.card.bounds, "routers": routers}


def _detail(history: History, sweeps_after: float, truth_after: float) -> dict[str, Any]:
    reference, sweeps = history.reference, history.sweeps
    detail: dict[str, Any] = {"truth": reference[reference.time > truth_after].rows(), "sweeps": []}
    if sweeps is not None:
        sweeps = sweeps[sweeps.arrival > sweeps_after][-MAX_DRAWN_SWEEPS:]
        columns = (sweeps.arrival, sweeps.time, sweeps.channel, sweeps.snr)
        detail["sweeps"] = np.ascontiguousarray(np.column_stack(columns))
    return detail
