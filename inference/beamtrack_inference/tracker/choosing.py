"""Choose the filter's settings by how well it tracks data that its parts never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.dataset import Segment
from beamtrack_inference.tracker.runtime import Tracker
from beamtrack_inference.tracker.tuning import Tuning

MARGIN = 0.97
"""A change must bring the error down to this share, since trials are noisy."""
NO_ODOMETRY = Poses.from_rows([], "odom")


@dataclass(frozen=True)
class Trial:
    tracker: Tracker
    held_out: Sequence[Segment]


def live_error(trials: Sequence[Trial], tuning: Tuning, *, odometry: bool) -> float:
    """The mean distance from the reference at each sweep; infinite if there is none to score."""
    distances = np.concatenate(
        [
            _distances(trial.tracker.tuned(tuning), segment, odometry=odometry)
            for trial in trials
            for segment in trial.held_out
            if not odometry or (len(segment.odometry) and trial.tracker.uses_odometry)
        ]
        or [[]]
    )
    distances = distances[~np.isnan(distances)]
    return float(distances.mean()) if len(distances) else np.inf


def choose(
    trials: Sequence[Trial],
    tuning: Tuning,
    choices: Sequence[dict[str, Any]],
    progress: Callable[[float], None],
    *,
    odometry: bool = False,
) -> Tuning:
    """Try each change in turn, and keep those that help."""
    least = live_error(trials, tuning, odometry=odometry) if choices else np.inf
    for done, change in enumerate(choices if least < np.inf else []):
        progress(done / len(choices))
        if (changed := replace(tuning, **change)) != tuning:
            error = live_error(trials, changed, odometry=odometry)
            if error < MARGIN * least:
                tuning, least = changed, error
    return tuning


def _distances(tracker: Tracker, segment: Segment, *, odometry: bool) -> Floats:
    engine, sweeps = tracker.engine, segment.sweeps
    state, places = engine.start(segment.start), []
    driven = segment.odometry if odometry else NO_ODOMETRY
    for time, channel, snr in zip(sweeps.time.tolist(), sweeps.channel, sweeps.snr, strict=True):
        state = engine.step(state, time, time, driven, (int(channel), snr))
        places.append(state.clouds[0].centre)
    distances: Floats = np.hypot(*(places + tracker.origin - segment.poses.at(sweeps.time).xy).T)
    return distances
