"""A trajectory for the sweeps in one request, as `predict` would write it."""

from threading import Event

import numpy as np

from beamtrack_api.answers import Estimate
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import UNKNOWN_DIRECTION, Sweeps
from beamtrack_inference.core.model import Model
from beamtrack_inference.running.fixes import Job, Memory, solve
from beamtrack_inference.running.locator import estimate_fields
from beamtrack_inference.running.suitability import list_sectors
from beamtrack_inference.running.tracks import track
from beamtrack_inference.service.bodies import (
    MAX_SPAN_SECONDS,
    Located,
    LocateRequest,
    Sweep,
    as_poses,
)


class AbandonedError(Exception):
    """Nobody waits for the answer any more."""


def locate(model: Model, request: LocateRequest, abandoned: Event) -> Located:
    def go_on(_: int = 0) -> None:
        if abandoned.is_set():
            raise AbandonedError

    go_on()
    sweeps = model.inputs.observe(_as_sweeps(model, request.sweeps))
    if not len(sweeps):
        raise BeamtrackError(f"sweeps: {_why_unusable(model, request.sweeps)}")
    last = float(sweeps.time[-1])
    if last - sweeps.time[0] > MAX_SPAN_SECONDS:
        raise BeamtrackError(
            f"sweeps: span more than {MAX_SPAN_SECONDS:g} s; is each `time` in seconds?"
        )
    odometry = as_poses(request.odometry)
    pieces = track(model, sweeps, odometry, smooth=request.smooth, advance=go_on)
    rows = [row for piece in pieces for row in piece.rows()]
    rows = rows or [solve(model, [Job.at(last, sweeps, odometry, Memory())])[0].row(last, odometry)]
    estimates = [Estimate(*estimate_fields(row)) for row in rows]
    return Located(estimates, model.card.frame, model.id, len(request.sweeps) - len(sweeps))


def _why_unusable(model: Model, sweeps: list[Sweep]) -> str:
    given, known = {_number(name) for sweep in sweeps for name in sweep.snr}, model.inputs.sectors
    if given and given.isdisjoint(known):
        return (
            f"the model knows none of the sectors {list_sectors(given)}; "
            f"it has {list_sectors(known)}"
        )
    return (
        "none has an SNR from a router, direction and sender that the model knows; "
        f"its routers are {', '.join(model.inputs.routers)}"
    )


def _number(sector: str) -> int:
    return int(sector.removeprefix("s"))


def _as_sweeps(model: Model, sweeps: list[Sweep]) -> Sweeps:
    routers = model.inputs.routers
    only = routers[0] if len(routers) == 1 else ""
    columns = {sector: column for column, sector in enumerate(model.inputs.sectors)}
    snr = np.full((len(sweeps), len(columns)), np.nan)
    for row, sweep in enumerate(sweeps):
        if sweep.router is None and not only:
            raise BeamtrackError(f"sweeps.{row}.router: name one of {', '.join(routers)}")
        for sector, value in sweep.snr.items():
            if (column := columns.get(_number(sector))) is not None:
                snr[row, column] = value
    return Sweeps.build(
        [sweep.time for sweep in sweeps],
        model.inputs.sectors,
        snr,
        router=[only if sweep.router is None else sweep.router for sweep in sweeps],
        station="",
        direction=[UNKNOWN_DIRECTION if s.direction is None else s.direction for s in sweeps],
        sender=[sweep.sender for sweep in sweeps],
    )
