"""A track that anyone's method made, held against a recording's reference poses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.holes import LATE, MIN_GAP, usual_step
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses, runs, wrap_angle
from beamtrack_inference.scoring.scores import Errors, Scores

OutsideTrack = Mapping[str, Poses]
"""By station, or under "" if it names none. Its frame is empty if it names none."""

MODE = "given"
"""Neither live nor smooth, since nobody knows which sweeps the method used."""
ACCURACY = ("poses", "mean", "median", "p90", "rmse", "heading_mean")
MIN_COVERAGE = 0.98


def outside_errors(
    name: str, track: OutsideTrack, recording: Recording, station: str | None
) -> tuple[Errors, list[str]]:
    """At the poses that a model is scored at, with a note if the track leaves out many of them."""
    parts, wanted = [], 0
    every = recording.stations if station is None and "" not in track else []
    for each in every or [recording.station(station)]:
        truth, heard = recording.poses(each), recording.sweeps(each).time
        rows = [truth.between(*heard[run][[0, -1]]).rows() for run in runs(heard)]
        truth = Poses.from_rows(np.concatenate(rows), truth.frame)
        wanted += len(truth)
        if (given := track.get(each, track.get(""))) is None or not len(truth):
            continue
        if given.frame not in ("", truth.frame):
            raise BeamtrackError(
                f"{name}: is in the frame {given.frame!r}, the reference in {truth.frame!r}"
            )
        parts.append(_errors(given, truth))
    if not wanted:
        raise BeamtrackError(f"{recording.path}: has no poses; add them with `beamtrack align`")
    if not len(errors := Errors.concatenate(parts)):
        raise BeamtrackError(
            f"{name}: covers no pose of {recording.path}; check its times and stations"
        )
    note = (
        f"{name}: covers only {len(errors) / wanted:.0%} of the poses of {recording.path}, "
        "and its errors say nothing of the rest"
    )
    return errors, [note] if len(errors) < MIN_COVERAGE * wanted else []


def accuracy_only(errors: Errors) -> Scores:
    """A track is read without a covariance, so the scores that need one are None."""
    scores = replace(errors, covariance=np.ones_like(errors.covariance) * np.eye(2)).scores()
    return {key: value if key in ACCURACY else None for key, value in scores.items()}


def _errors(given: Poses, truth: Poses) -> Errors:
    # Jumps are interpolated like any other step: they are the method's errors.
    given = given[np.unique(given.time, return_index=True)[1]]
    estimate = given.at(truth.time, max(LATE * usual_step(given.time), MIN_GAP))
    heading = np.abs(wrap_angle(estimate.yaw - truth.yaw))
    unknown = np.full((len(truth), 2, 2), np.nan)
    errors = Errors(truth.time, truth.xy, estimate.xy, heading, unknown, np.ones(len(truth), bool))
    return errors[np.isfinite(estimate.xy.sum(axis=1))]
