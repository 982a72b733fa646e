"""Where a source of poses does not know the robot's place, even if it gives one."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Flags, Floats, Integers, runs

Places = NDArray[np.complex128]

MIN_GAP, MAX_GAP = 1.0, 3.0
"""Seconds. Between these, a step is a gap if it is late for its source and ends far away."""
LATE = 1.5
"""A step that lasts this many times the source's median step has missed a sample."""
MAX_REST_DISTANCE = 1.0
MAX_REST_SECONDS = 3600.0
"""A gap within both limits may be a rest, during which a localiser such as AMCL is silent."""
JUMP_DISTANCE = 0.3
"""Metres by which a step may exceed what the speed around it explains."""
JUMP_SPEED_FACTOR = 3
"""The speed around a step explains a step of up to this many times that speed."""
SLOW_SPEED = 0.5
"""Metres a second. A step that this speed explains is not examined as a jump."""
NEARBY_STEPS = 3
"""The speed around a step is the median of this many steps on each side."""
MIN_REVERSALS = 20
"""So many steps in a row, each undoing the last, show two mixed tracks."""
REVERSAL_ANGLE, REVERSAL_RATIO = 0.85 * np.pi, 2.0
"""A step undoes the last if it turns by this much, and their lengths agree within this factor."""
TRACK_DISTANCE = 0.1
"""Metres. Closer tracks are not told from a position that toggles between two cells of a grid."""
MAX_MIXED_SHARE = 0.2
"""Two tracks for less of the time are a clock that was set back; for more, two publishers."""
COARSE_STAMP_SECONDS = 0.25
COPY_DISTANCE = 0.02
"""Metres. Poses that lie this close are copies of one pose."""


@dataclass(frozen=True)
class Holes:
    """(n,) Which of the steps between samples may not be interpolated."""

    gap: Flags
    pause: Flags
    """The gaps whose ends lie close together. The robot may have stood, or driven a lap."""
    jump: Flags


def find_holes(time: Floats, distance: Floats) -> Holes:
    """`distance` is the length of each step, or NaN where the source says that it does not know."""
    duration = np.diff(time)
    regular = duration <= np.clip(LATE * usual_step(time), MIN_GAP, MAX_GAP) + 1e-6
    near = distance <= MAX_REST_DISTANCE
    gap = np.isnan(distance) | ~(regular | (near & (duration <= MAX_GAP)))
    speed = np.nan_to_num(distance / np.maximum(duration, 1e-9))
    # The usual speed is that of the steps nearby, so that a car is not taken for a string of jumps.
    suspects = np.flatnonzero(regular & (distance > JUMP_DISTANCE + SLOW_SPEED * duration))
    # At the ends of the series, the neighbourhood is mirrored.
    nearby = np.abs(suspects[:, None] + np.arange(-NEARBY_STEPS, NEARBY_STEPS + 1))
    nearby = np.clip(np.minimum(nearby, 2 * (len(speed) - 1) - nearby), 0, None)
    explained = JUMP_SPEED_FACTOR * np.median(speed[nearby], axis=1) * duration[suspects]
    jump = np.zeros(len(duration), bool)
    jump[suspects] = distance[suspects] > JUMP_DISTANCE + explained
    return Holes(gap, gap & near & (duration <= MAX_REST_SECONDS), jump)


def usual_step(time: Floats) -> float:
    return float(np.median(np.diff(time))) if len(time) > 1 else 0.0


def trusted_rows(
    time: Floats, xy: Floats, source: str, *, corrects: bool = False
) -> tuple[Integers, Counter[str]]:
    """The rows to interpolate between, in time order, and counts of what became of the others.

    `corrects` marks a localiser's correction of the odometry. That holds still for long, is often
    zero, and is repeated under one stamp until the next scan.
    """
    place = xy[:, 0] + 1j * xy[:, 1]
    rows = np.argsort(time, kind="stable")
    counts: Counter[str] = Counter()

    def drop(wrong: Flags, what: str) -> None:
        nonlocal rows
        counts[what] += int(wrong.sum())
        rows = rows[~wrong]

    stand_ins = "stand-ins for an unseen robot dropped"
    if not corrects:
        drop(_false_origins(time[rows], place[rows]), stand_ins)
        _require_fine_stamps(time[rows], place[rows], source)
    closest = COPY_DISTANCE if corrects else TRACK_DISTANCE
    drop(_mixed(time[rows], place[rows], closest, source), "samples of two mixed tracks dropped")
    drop(np.diff(time[rows], prepend=-np.inf) == 0, "repeated stamps dropped")
    if not corrects:
        drop(_held(time[rows], place[rows]), stand_ins)
    if np.isnan(place[rows]).all():
        raise BeamtrackError(f"{source}: its poses only jump between fixed places; use another")
    return rows, counts


def _false_origins(time: Floats, place: Places) -> Flags:
    """Exact zeros from which the robot cannot have driven to the next place that it has."""
    zero: Flags = place == 0
    zeros, others = np.flatnonzero(zero), np.flatnonzero(~zero)
    if not len(zeros) or len(others) < 2:
        return np.zeros(len(time), bool)
    # Each run of zeros is judged at its end, or at its start if nothing follows it.
    following = np.searchsorted(others, zeros)
    last = following == len(others)
    following = np.minimum(following, len(others) - 1)
    neighbour = others[following]
    seconds = np.abs(time[neighbour] - time[neighbour + np.where(last, 1, -1)])
    speeds = np.abs(np.diff(place[others])) / np.maximum(np.diff(time[others]), 1e-9)
    speed = np.maximum(JUMP_SPEED_FACTOR * np.append(speeds, speeds[-1])[following], SLOW_SPEED)
    zero[zeros] = np.abs(place[neighbour]) > JUMP_DISTANCE + speed * seconds
    return zero


def _held(time: Floats, place: Places) -> Flags:
    """One exact place that ends in a jump: where a tracker last saw the robot, or its 9999."""
    distance = np.abs(np.diff(place))
    jump = find_holes(time, distance).jump
    moves = distance != 0
    run = np.append(0, np.cumsum(moves))
    entered, left = np.append(False, jump[moves]), np.append(jump[moves], False)
    left[-1] = entered[-1]
    held: Flags = (left & (entered | (np.bincount(run) > 1)))[run]
    return held


def _require_fine_stamps(time: Floats, place: Places, source: str) -> None:
    """Most stamps may repeat only if their poses do too."""
    stamps, firsts, stamp_of = np.unique(time, return_index=True, return_inverse=True)
    if len(stamps) >= len(time) / 2:
        return
    moved = np.nan_to_num(np.abs(place - place[firsts[stamp_of]]))
    coarse = usual_step(stamps) > COARSE_STAMP_SECONDS
    if len(stamps) == 1 or (moved.max() if coarse else np.median(moved)) > COPY_DISTANCE:
        raise BeamtrackError(
            f"{source}: {1 - len(stamps) / len(time):.0%} of its {len(time):,} poses have "
            "repeated stamps, so their times are unknown; record or save them with finer stamps"
        )


def _mixed(time: Floats, place: Places, closest: float, source: str) -> Flags:
    """The rows that flip between two tracks. Refuses a source that does so for long."""
    steps, mixed = np.diff(place), np.zeros(len(time), bool)
    # A fast robot's own steps exceed the lower limit, and would hide the flips among them.
    for limit in (closest, JUMP_DISTANCE):
        large = np.flatnonzero((np.abs(steps) > limit) & (np.diff(time) <= MIN_GAP))
        change = np.log(steps[large[1:]] / steps[large[:-1]])
        undoes = (abs(change.imag) > REVERSAL_ANGLE) & (abs(change.real) < np.log(REVERSAL_RATIO))
        reversals = np.flatnonzero(undoes)
        for run in runs(reversals.astype(np.float64), 1):
            if run.stop - run.start >= MIN_REVERSALS:
                mixed[large[reversals[run.start]] : large[reversals[run.stop - 1] + 1] + 2] = True
    if mixed.mean() > MAX_MIXED_SHARE:
        raise BeamtrackError(
            f"{source}: from {time[mixed.argmax()]:.1f} on, its poses flip between two tracks; "
            "it mixes two robots or two publishers, or its clock was reset, "
            "so keep one of them or name each row's station"
        )
    return mixed
