"""Whole tracks from recorded sweeps, live or smooth."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Flags, Floats, Poses, pose_times, runs
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.running.fixes import Fix, Job, solve, status_at
from beamtrack_inference.running.rows import Row, Track

BATCH = 128
NO_ODOMETRY = Poses.from_rows([], "odom")


def track(
    model: Model,
    sweeps: Observations,
    odometry: Poses = NO_ODOMETRY,
    *,
    smooth: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[Track]:
    """One station's track at 10 Hz, in pieces. `advance` is told how many sweeps were done."""
    if not model.estimator.uses_odometry:
        odometry = NO_ODOMETRY
    for rows in runs(sweeps.time):
        stretch = sweeps[rows]
        if smooth:
            yield from _smooth(model, stretch, odometry)
            advance(len(stretch))
        else:
            yield from _live(model, stretch, odometry, advance)


def _smooth(model: Model, sweeps: Observations, odometry: Poses) -> Iterator[Track]:
    times = pose_times(sweeps.time[0], sweeps.time[-1])
    if not len(times):
        return
    odometry = odometry.between(sweeps.time[0] - 1, sweeps.time[-1] + 1)
    estimates = model.estimator.smooth(sweeps, odometry, times)
    factor = model.calibration(smooth=True, odometry=len(odometry) > 0)
    nearest = np.rint(np.interp(times, sweeps.time, np.arange(len(sweeps)))).astype(np.int64)
    age = np.abs(times - sweeps.time[nearest])
    status = np.array([status_at(seconds, "tracking") for seconds in age.tolist()], dtype=object)
    status[model.familiarity.strange_around(sweeps)[nearest]] = "lost"
    yield Track(replace(estimates, covariance=estimates.covariance * factor), status, age)


def _live(
    model: Model, sweeps: Observations, odometry: Poses, advance: Callable[[int], None]
) -> Iterator[Track]:
    order = np.argsort(sweeps.arrival, kind="stable")
    ends = np.flatnonzero(np.diff(sweeps.arrival[order], append=np.inf))
    arrivals = sweeps.arrival[order][ends]
    newest = np.maximum.accumulate(sweeps.time[order])[ends]
    times = pose_times(arrivals[0], arrivals[-1])
    edges = np.searchsorted(times, np.append(arrivals, np.inf))
    spans = [times[first:last] for first, last in pairwise(edges)]
    rows: list[Row] = []
    done = 0
    for index, fix in _fixes(model, sweeps, odometry, arrivals, newest, np.diff(edges) > 0):
        rows += [fix.row(time, odometry) for time in spans[index].tolist()]
        if len(rows) >= 4 * BATCH:
            yield Track.of_rows(rows)
            advance(ends[index] + 1 - done)
            rows, done = [], ends[index] + 1
    if rows:
        yield Track.of_rows(rows)
    advance(len(sweeps) - done)


def _fixes(
    model: Model,
    sweeps: Observations,
    odometry: Poses,
    arrivals: Floats,
    newest: Floats,
    shown: Flags,
) -> Iterator[tuple[int, Fix]]:
    """Without state, a fix that the next one replaces before any row reads it is not needed."""
    stateful = model.estimator.stateful
    needed, size = (np.arange(len(arrivals)), 1) if stateful else (np.flatnonzero(shown), BATCH)
    previous = None
    for first in range(0, len(needed), size):
        batch = needed[first : first + size].tolist()
        jobs = [
            Job.at(
                float(arrivals[index]),
                model,
                sweeps.between(newest[index] - BREAK_SECONDS, newest[index]),
                odometry,
                previous,
            )
            for index in batch
        ]
        fixes = solve(model, jobs)
        previous = fixes[-1] if stateful else None
        yield from zip(batch, fixes, strict=True)
