"""Whole tracks from recorded sweeps, live or smooth."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Flags, Floats, Poses, pose_times, runs
from beamtrack_inference.core.estimator import Advance, Verdict
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.fixes import Fix, Job, Memory, solve
from beamtrack_inference.running.rows import Row, Track
from beamtrack_inference.running.trust import (
    UNFAMILIAR,
    Dispute,
    dispute_limit,
    held_against,
    status_at,
)

BATCH = 128


def track(
    model: Model,
    sweeps: Observations,
    odometry: Poses = NO_ODOMETRY,
    *,
    smooth: bool = False,
    advance: Advance = lambda _: None,
) -> Iterator[Track]:
    """One station's track at 10 Hz, in pieces."""
    if not model.estimator.uses_odometry:
        odometry = NO_ODOMETRY
    for rows in runs(sweeps.time):
        yield from (_smooth if smooth else _live)(model, sweeps[rows], odometry, advance)


def _smooth(
    model: Model, sweeps: Observations, odometry: Poses, advance: Advance
) -> Iterator[Track]:
    times = pose_times(sweeps.time[0], sweeps.time[-1])
    if not len(times):
        return
    odometry = odometry.between(sweeps.time[0] - 1, sweeps.time[-1] + 1)
    nearest = np.rint(np.interp(times, sweeps.time, np.arange(len(sweeps)))).astype(np.int64)
    factor, referee = model.calibration(smooth=True, odometry=len(odometry) > 0), model.referee
    if referee:
        estimates, verdicts = referee.review(sweeps, odometry, times, advance)
    else:
        estimates = model.estimator.smooth(sweeps, odometry, times)
        strange = (
            model.familiarity.strange_around(sweeps)[nearest] if model.familiarity else times < 0
        )
        verdicts = [UNFAMILIAR if each else Verdict() for each in strange]
        advance(len(sweeps))
    estimates = replace(estimates, covariance=estimates.covariance * factor)
    wheels = np.array([verdict.wheels for verdict in verdicts])
    if referee and referee is not model.estimator:
        sound = odometry[np.interp(odometry.time, times, wheels) == 1]
        estimates, distance = held_against(model.estimator.smooth(sweeps, sound, times), estimates)
        dispute, beyond = Dispute(times[0]), (distance > dispute_limit(model)).tolist()
        steps = zip(verdicts, times.tolist(), beyond, strict=True)
        verdicts = [dispute.judge(verdict, time, apart=apart) for verdict, time, apart in steps]
    age, reckoned = (
        np.abs(times - sweeps.time[nearest]),
        wheels & np.isfinite(odometry.at(times).yaw),
    )
    rows = zip(age.tolist(), verdicts, reckoned.tolist(), strict=True)
    judged = [status_at(seconds, verdict, reckoned=known) for seconds, verdict, known in rows]
    status, reason = np.array(judged, dtype=object).T
    yield Track(estimates, status, reason, age, verdicts)


def _live(model: Model, sweeps: Observations, odometry: Poses, advance: Advance) -> Iterator[Track]:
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
    """A fix that the next one replaces before any row reads it is not needed."""
    needed, memory = np.flatnonzero(shown), Memory()
    for first in range(0, len(needed), BATCH):
        batch = needed[first : first + BATCH].tolist()
        windows = (sweeps.between(newest[index] - BREAK_SECONDS, newest[index]) for index in batch)
        jobs = [
            Job.at(arrivals.item(index), window, odometry, memory)
            for index, window in zip(batch, windows, strict=True)
        ]
        yield from zip(batch, solve(model, jobs), strict=True)
