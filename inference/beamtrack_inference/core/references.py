"""Reference poses made fit to learn from: without stray rows, and with less jitter."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from beamtrack_collector.records import POSE_RATE, Floats, Poses, runs, wrap_angle

STRAY_ROWS, STRAY_METRES = 8 * POSE_RATE + 1, 100.0
"""A pose is stray if it lies this far from the median of so many around it."""
FUSING_SECONDS = 3.0
"""Odometry is trusted for changes that are quicker than this, and the reference for slower ones."""
FUSING_METRES, FUSING_RADIANS = 0.15, 0.1
"""Where the two differ by more, one of them is at fault, and the reference stands."""


def without_strays(poses: Poses) -> Poses:
    if not len(poses):
        return poses
    usual = np.column_stack([median_filter(axis, STRAY_ROWS, mode="mirror") for axis in poses.xy.T])
    return poses[np.hypot(*(poses.xy - usual).T) < STRAY_METRES]


def steadied(poses: Poses, odometry: Poses) -> Poses:
    """A localiser's poses jitter by centimetres and tenths of a degree. Odometry's do not."""
    wheels, rows = odometry.at(poses.time), poses.rows()
    both = np.flatnonzero(np.isfinite(wheels.rows() + rows).all(axis=1))
    for run in runs(poses.time[both], 1.5 / POSE_RATE):
        own = both[run]
        if len(own) < 2 * FUSING_SECONDS * POSE_RATE:
            continue
        turn = _slowly(np.unwrap(poses.yaw[own] - wheels.yaw[own]))
        place, told = poses.xy[own] @ [1, 1j], wheels.xy[own] @ [1, 1j]
        driven = np.cumsum(np.diff(told, prepend=told[0]) * np.exp(1j * turn))
        fused, yaw = driven + _slowly(place - driven), wrap_angle(wheels.yaw[own] + turn)
        agree = (abs(fused - place) < FUSING_METRES) & (
            abs(wrap_angle(yaw - poses.yaw[own])) < FUSING_RADIANS
        )
        sound = _slowly(1.0 - agree) < 0.01
        rows[own[sound], 1:] = np.column_stack([fused.real, fused.imag, yaw])[sound]
    return Poses.from_rows(rows, poses.frame)


def _slowly(values: Floats) -> Floats:
    return np.asarray(gaussian_filter1d(values, FUSING_SECONDS * POSE_RATE, mode="reflect"))
