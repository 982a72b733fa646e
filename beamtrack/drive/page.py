"""The page that shows a drive's coverage while it is recorded."""

import threading
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from beamtrack_api.errors import UnreachableError
from beamtrack_collector.live_labels.inbox import Inbox
from beamtrack_collector.live_labels.labeller import LATE_SECONDS
from beamtrack_collector.overview.coverage import ENOUGH, Coverage
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Event
from beamtrack_collector.routers.health import Status, SweepRate
from beamtrack_inference.service.floor import Floor
from beamtrack_inference.service.web import PAGES, page_files

OWN_PAGES = Path(__file__).with_name("pages")
SETTLE_SECONDS = 0.5
"""A sweep is counted this long after its time, when every router's have been stored."""


class CoveragePage:
    """It counts what the recording holds, and only while someone looks."""

    def __init__(self, path: Path, map_name: str, inbox: Inbox, floor: Floor | None) -> None:
        self._path, self._map, self._inbox, self._floor = path, map_name, inbox, floor
        self._status: Status | None = None
        self._coverage = Coverage()
        self._counted_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def watch(self, update: Event | Status) -> None:
        if isinstance(update, Status):
            self._status = update

    def routes(self) -> list[Route]:
        page_file = page_files(PAGES, OWN_PAGES)
        return [
            Route("/", lambda _: page_file("coverage.html")),
            Route("/pages/{name}", lambda request: page_file(request.path_params["name"])),
            Route("/coverage/state", self._state),
            Route("/coverage/floor.png", self._floor_image),
        ]

    def _floor_image(self, _: Request) -> Response:
        if self._floor is None:
            raise HTTPException(404, "the collector was started without --map")
        return Response(self._floor.png, media_type="image/png")

    def _state(self, _: Request) -> Response:
        if (status := self._status) is None:
            raise UnreachableError("the collector is starting")
        with self._lock:
            # Until its first sweep, a run has no file, or still has the one that it replaces.
            if status.sweeps:
                self._count_new_sweeps()
            coverage = self._coverage
            cells, labelled = np.hstack([coverage.centres, coverage.counts]), coverage.sweeps
        return JSONResponse(
            {
                "origin": self._inbox.origin,
                "map": self._map,
                "floor": self._floor and {"origin": self._floor.origin, "size": self._floor.size},
                "alarms": status.alarms,
                "routers": [
                    [r.router, r.state, r.rate, r.sectors, r.lost_frames] for r in status.routers
                ],
                "stations": [self._station(station) for station in status.stations],
                "labelled": labelled,
                "cell": coverage.cell,
                "enough": ENOUGH,
                "cells": cells.tolist(),
            }
        )

    def _station(self, station: SweepRate) -> dict[str, Any]:
        labeller = self._inbox.labellers.get(station.name)
        rows = labeller.newest.rows().tolist() if labeller else []
        fresh = rows and self._inbox.now() - rows[0][0] < LATE_SECONDS
        return {
            "name": station.name,
            "rate": station.rate,
            "pose": rows[0][1:] if rows else None,
            "labelling": bool(fresh) and station.name not in self._inbox.problems,
        }

    def _count_new_sweeps(self) -> None:
        """Each station's up to its newest label, so that a gap is counted once it is filled."""
        with Recording(self._path) as recording:
            for station in recording.stations:
                start = self._counted_until.get(station, -inf)
                poses = recording.poses(station, start - SETTLE_SECONDS)
                if not len(poses) or (end := poses.time[-1] - SETTLE_SECONDS) <= start:
                    continue
                for sweeps in recording.sweep_chunks(station, start, end):
                    new = sweeps.well_dated & (sweeps.time > start)
                    self._coverage.add(poses.at(sweeps.time[new]))
                self._counted_until[station] = end
