"""Labels a gap in the poses if the odometry or the sweeps show that the robot stood in it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from beamtrack_collector.holes import COPY_DISTANCE, JUMP_DISTANCE
from beamtrack_collector.records import Floats, Poses, Sweeps, pose_times, wrap_angle
from beamtrack_collector.resampling import GAPS, Trajectory

Fill = Callable[[Poses, Floats], Poses | None]
"""From the two ends of a pause, the poses at the given times in it; None if it was no rest."""

MAX_DETOUR = 0.15
"""Metres by which a resting robot's odometry may stray further from its start than its end lies."""
MAX_SWEPT_TURN = 0.5
"""Radians. The ends must agree, since sweeps cannot tell when the robot went between them."""
SETTLING_SECONDS = 2.0
"""At each end of a rest the robot still moves, though too little for the localiser to publish."""
BIN_SECONDS, MIN_BINS = 3.0, 3
"""Single sweeps are too noisy to compare, so they are averaged over bins of time."""
CONTEXT_BINS = 100
"""Labelled bins this close to a pause show how much the sweeps change with the place."""
NEXT_PLACE = (0.5, 1.0)
"""Metres. The sweeps must be able to tell a place from those that lie this far from it."""
MIN_PAIRS, PAIRS = 30, 1000
MIN_ALIKE = 0.9
ALIKE_SHARE = 0.05
"""Bins are alike if no more than this share of those from the next places are as close."""


def odometry_with_rests(odometry: Trajectory) -> Trajectory:
    """Wheels that read the same after a pause have not turned: driving would have left drift."""
    return _filled(odometry, partial(_straight, COPY_DISTANCE, COPY_DISTANCE), "its own reading")


def poses_with_rests(
    poses: Trajectory, odometry: Poses, read: Callable[[float, float], Sweeps] | None = None
) -> Trajectory:
    """`read` gives the station's sweeps. They are asked only where the odometry is silent too."""
    poses = _filled(poses, partial(_by_odometry, odometry), "odometry")
    if read is None:
        return poses
    unseen = [
        ends for ends in poses.pauses if np.isnan(odometry.at(ends.time.mean()[None]).xy).any()
    ]
    return _filled(replace(poses, pauses=unseen), partial(_by_sweeps, read, poses.poses), "sweeps")


def _filled(trajectory: Trajectory, fill: Fill, evidence: str) -> Trajectory:
    rests, remaining = [], []
    for ends in trajectory.pauses:
        if (rest := fill(ends, pose_times(*ends.time))) is None:
            remaining.append(ends)
        else:
            rests.append(rest.rows())
    if not rests:
        return trajectory
    rows = np.concatenate([trajectory.poses.rows(), *rests])
    poses = Poses.from_rows(rows[np.unique(rows[:, 0], return_index=True)[1]], ends.frame)
    counts = trajectory.counts + Counter(
        {GAPS: -len(rests), f"rests shown by {evidence}": len(rests)}
    )
    return Trajectory(poses, trajectory.span, remaining, counts)


def _straight(metres: float, radians: float, ends: Poses, times: Floats) -> Poses | None:
    if np.hypot(*np.diff(ends.xy.T)) > metres or abs(wrap_angle(np.diff(ends.yaw))) > radians:
        return None
    return ends.at(times, max_gap=np.inf)


def _by_odometry(odometry: Poses, ends: Poses, times: Floats) -> Poses | None:
    """Follow the wheels from the first end, and share out what is left over along their way."""
    wheels = odometry.at(np.concatenate([ends.time[:1], times, ends.time[1:]]))
    moved = (wheels.xy - wheels.xy[0]) @ np.array([1, 1j])
    start, end = ends.xy @ np.array([1, 1j])
    # The comparisons are written so that a hole in the odometry fails them.
    stood = np.abs(moved).max() <= abs(moved[-1]) + MAX_DETOUR
    if not (stood and abs(abs(moved[-1]) - abs(end - start)) <= JUMP_DISTANCE):
        return None
    way = np.append(0, np.cumsum(np.abs(np.diff(moved)) + 1e-9))
    share = way / way[-1]
    # Where either heading is unknown, the wheels tell only when the robot moved, and not where to.
    place = start + moved * np.nan_to_num(np.exp(1j * (ends.yaw[0] - wheels.yaw[0])))
    place += share * (end - place[-1])
    yaw = ends.yaw[0] + np.nan_to_num(wheels.yaw - wheels.yaw[0])
    yaw = wrap_angle(yaw + share * wrap_angle(ends.yaw[1] - yaw[-1]))
    return Poses(wheels.time, np.column_stack([place.real, place.imag]), yaw)[1:-1]


def _by_sweeps(
    read: Callable[[float, float], Sweeps], labels: Poses, ends: Poses, times: Floats
) -> Poses | None:
    start, end = ends.time[0] + SETTLING_SECONDS, ends.time[1] - SETTLING_SECONDS
    rest = _straight(JUMP_DISTANCE, MAX_SWEPT_TURN, ends, times)
    if rest is None or (count := int((end - start) / BIN_SECONDS)) < MIN_BINS:
        return None
    edges = start + (end - start) / count * np.arange(-CONTEXT_BINS, count + CONTEXT_BINS + 1)
    sweeps = read(edges[0], edges[-1])
    links = sweeps[sweeps.well_dated & ~np.isnan(sweeps.snr).all(axis=1)].by_link()
    shapes = np.ma.hstack([np.empty((len(edges) - 1, 0)), *(_shapes(k, edges) for k in links)])
    # How much bins differ that are known to be from neighbouring places.
    places = labels.at((edges[1:] + edges[:-1]) / 2).xy
    metres = np.triu(np.linalg.norm(places[:, None] - places, axis=2))
    pairs = np.argwhere((metres > NEXT_PLACE[0]) & (metres < NEXT_PLACE[1]))
    first, second = pairs[:: len(pairs) // PAIRS + 1].T
    others = _difference(shapes[first], shapes[second])
    if len(others := others[np.isfinite(others)]) < MIN_PAIRS:
        return None
    inside = shapes[CONTEXT_BINS:-CONTEXT_BINS]
    # The mean has no noise of its own, so a bin differs from it half as much as from another.
    alike = 2 * _difference(inside, inside.mean(axis=0)) < np.quantile(others, ALIKE_SHARE)
    # A passer-by or a silence may spoil a few bins, but not two in a row.
    return rest if alike.mean() >= MIN_ALIKE and (alike[1:] | alike[:-1]).all() else None


def _shapes(link: Sweeps, edges: Floats) -> np.ma.MaskedArray:
    """(bins, sectors) Mean SNRs, without what all sectors share. Masked where nothing was heard."""
    snr = np.where(np.isnan(link.snr), np.nanquantile(link.snr, 0.01), link.snr)
    bins = np.searchsorted(edges[1:-1], link.time)
    sums = np.zeros((len(edges) - 1, snr.shape[1]))
    np.add.at(sums, bins, snr - snr.mean(axis=1, keepdims=True))
    return np.ma.array(sums) / np.bincount(bins, minlength=len(sums))[:, None]


def _difference(first: np.ma.MaskedArray, second: np.ma.MaskedArray) -> Floats:
    """Each row's mean square difference; infinite where the two have no link in common."""
    return np.asarray(np.ma.filled(((first - second) ** 2).mean(axis=1), np.inf))
