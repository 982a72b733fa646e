"""The training runs, driven again through the mended field, so that a network forgets no place."""

import numpy as np

from beamtrack_collector.records import Poses, pose_times, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.estimator import interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.field.interface import FADING, YAW
from beamtrack_inference.models.tracker.motion import STEP
from beamtrack_inference.models.tracker.motion_fitting import RUN_OUT
from beamtrack_inference.models.tracker.runtime import Tracker


def rehearsed(tracker: Tracker, rate: float, seed: int) -> list[Segment]:
    """With `rate` sweeps a second in all."""
    setup, rng, found = tracker.setup, np.random.default_rng(seed), []
    library = setup.library
    lasts = np.flatnonzero(library.left[: len(library.freed)] == 0)
    for piece in np.split(library.path[:, : YAW + 1], lasts + 1)[:-1]:
        nodes, path = np.arange(len(piece) - RUN_OUT, dtype=np.float64) * STEP, piece[:-RUN_OUT]
        time = np.sort(rng.uniform(0, nodes[-1], round(rate * nodes[-1])))
        channel = rng.integers(len(setup.inputs.channels), size=len(time))
        at = np.ascontiguousarray(interpolate(time - tracker.latency, nodes, path).T, np.float32)
        snr = setup.field.draw(at, channel, np.zeros((FADING, len(time)), np.float32), rng)
        sweeps = Observations(time, time, channel, snr)[
            np.flatnonzero(np.isfinite(snr).any(axis=1))
        ]
        times = pose_times(0, nodes[-1])
        pose = interpolate(times, nodes, path)
        yaw = wrap_angle(pose[:, YAW]) * (1 if tracker.uses_odometry else np.nan)
        if len(sweeps) > 1:
            found.append(
                Segment(sweeps, Poses(times, pose[:, :YAW] + tracker.origin, yaw), NO_ODOMETRY)
            )
    return found
